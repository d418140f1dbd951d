"""What Python users call, and what the commands are made of."""
