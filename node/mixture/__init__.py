"""Weighted mixtures of generators: their file, their weights and their samples."""
