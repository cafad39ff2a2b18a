"""Measure SGD without replacement."""

__version__ = "0.1.0"
