"""The settings for augmentation."""

from covey.experiment.section import Section


class Augmentation(Section):
    """Random changes to training samples."""
