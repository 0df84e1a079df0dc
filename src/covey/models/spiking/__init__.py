"""Spiking layers and networks."""
