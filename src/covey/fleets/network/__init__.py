"""Real devices, which dial out to the server over HTTPS."""
