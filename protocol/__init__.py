"""What nodes say and decide. Nothing here does I/O or reads a clock."""
