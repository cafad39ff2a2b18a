"""Hypotheses, bounds, predictions and verdicts, each stated once."""
