"""Compiled inner loops. Only this package imports numba."""
