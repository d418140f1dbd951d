"""A seeded simulator that drives the real protocol and codec. Only the disk, the network and training are fake."""
