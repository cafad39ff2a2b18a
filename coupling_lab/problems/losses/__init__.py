"""The losses of linear models, one to a file."""
