"""Training under record-level privacy. Start with `trainer`."""
