"""Measuring a training loop that the user runs: a plan of orders out, and outputs back."""
