"""One generation of coevolution."""
