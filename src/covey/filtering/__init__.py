"""Federated filtering of sensor streams."""
