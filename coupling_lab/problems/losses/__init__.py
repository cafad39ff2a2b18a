"""The built-in losses, one to a file, and the linear models that they share."""
