"""Picks and weights any generators into one mixture (Toutouh, Hemberg and O'Reilly, GECCO 2020), on their profiles."""
