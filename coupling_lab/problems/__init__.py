"""Finite-sum problems: their gradients, constants and minimisers."""
