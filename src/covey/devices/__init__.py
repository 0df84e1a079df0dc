"""A run on real devices: inviting them, serving, and joining."""
