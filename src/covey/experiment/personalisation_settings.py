"""The settings for personal models."""

from covey.experiment.section import Section


class Personalisation(Section):
    """How each client gets a model of its own."""
