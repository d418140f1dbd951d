"""Everything that a machine does."""
