"""Tables: reading them, the kinds of their columns, and the codec between rows and networks."""
