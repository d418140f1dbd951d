"""A page that shows a run. Its three files are served as they are, with no build step and nothing from elsewhere."""
