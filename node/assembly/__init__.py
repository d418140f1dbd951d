"""Picks and weights generators into a mixture (Toutouh, Hemberg and O'Reilly, GECCO 2020)."""
