"""The settings for predicting blocked links."""

from covey.experiment.section import Section


class Blockage(Section):
    """How boxes and beams become samples."""


class Detector(Section):
    """What turns frames into boxes."""
