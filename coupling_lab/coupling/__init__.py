"""Coupled pairs of runs, and the interval for a distance that they give."""
