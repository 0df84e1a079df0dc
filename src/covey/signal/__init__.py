"""Signal steps, in pure NumPy."""
