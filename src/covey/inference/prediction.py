"""One line of what `covey predict` prints."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Prediction:
    """What the model says of a recording, of one window of it, or of one row of a file.

    Attributes:
        prediction: A class, or a value in the targets' own units.
        confidence: The probability that the model gives that class.
        start: Where a window begins, in seconds from the first reading.
        fault: Damage to the file that was worked around.
        time: What a forecast is for, on the local clock and stamped as the file's rows are.
        low: With `high`, a forecast's 80% band, if the run had validation data to calibrate it.
    """

    file: str
    prediction: Any
    confidence: float | None = None
    row: int | None = None
    start: float | None = None
    end: float | None = None
    fault: str | None = None
    meter: str | None = None
    time: str | None = None
    low: float | None = None
    high: float | None = None
