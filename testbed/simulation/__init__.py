"""A seeded simulator that drives the real protocol, scheduler and codec.

Only the disk, the network and the workers' processes are pretended.
"""
