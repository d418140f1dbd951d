"""The process that holds torch and trains a device's cells."""
