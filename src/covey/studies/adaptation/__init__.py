"""Continue a finished run on a new location or client."""
