"""What was noticed in the files, for the user to see."""

from dataclasses import dataclass, field

from covey.data.traffic import Traffic


@dataclass
class Findings:
    """Each mapping of texts is from a file's name to the reason."""

    files: int = 0
    skipped: dict[str, str] = field(default_factory=dict)
    """Recordings that could not be used at all."""
    damaged: dict[str, str] = field(default_factory=dict)
    """Recordings that were used in part."""
    ignored: dict[str, str] = field(default_factory=dict)
    """Files that are not data."""
    fields: dict[str, list[str]] = field(default_factory=dict)
    """The values of each field that a holdout can name."""
    notes: list[str] = field(default_factory=list)
    """How tables or images were understood, in sentences."""
    traffic: dict[str, Traffic] = field(default_factory=dict)
    """How the packets of each recording arrived."""
    readings: list[list[int]] = field(default_factory=list)
    """The shapes that one reading has. They tell the hardware, and nothing of a person."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Images that are not scored, since the model has met them or their patient."""
    examples: dict[str, list[str]] = field(default_factory=dict)
    """Images of each class that the user asked to see, as PNG files in base 64."""
    named: bool = True
    """Whether files go by their names, and not by numbers."""
