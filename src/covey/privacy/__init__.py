"""Differential privacy: the accounting, and the secret behind the noise."""
