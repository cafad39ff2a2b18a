"""Any measurement over a grid of settings."""
