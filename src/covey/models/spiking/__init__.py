"""Spiking layers and networks."""

from covey.models.spiking.lif import LIF

__all__ = ["LIF"]
