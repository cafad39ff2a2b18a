"""True values, in plain NumPy and SciPy. Nothing here imports the library."""
