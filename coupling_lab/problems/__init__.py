"""Finite-sum problems: their gradients, constants and minimisers. Start at `base`."""
