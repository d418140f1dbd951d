"""Datasets, packed once and then mapped."""
