"""The settings for wearables."""

from covey.experiment.section import Section


class Sensors(Section):
    """Which sensors are read, and how."""
