"""Exact optimal transport. Only this package imports POT."""
