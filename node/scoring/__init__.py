"""Scorers, profiles and the figures computed from them."""
