"""Optimisers: each turns a gradient into the next iterate, knowing nothing of the rows."""
