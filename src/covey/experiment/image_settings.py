"""The settings for reading images."""

from covey.experiment.section import Section


class Images(Section):
    """How image files become samples."""
