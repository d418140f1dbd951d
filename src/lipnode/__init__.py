"""Train a grid of coevolving GANs on the machines a lab already has."""

__version__ = "0.1.0"
