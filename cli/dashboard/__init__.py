"""A page that shows a cluster or a run folder.

A feed says what is there, the board keeps that fresh and shapes it, and the server hands it to the
files in `page/`. Those are served as they are, with no build step and nothing from elsewhere.
"""
