"""Problems from a user's own code: NumPy functions, JAX and PyTorch."""
