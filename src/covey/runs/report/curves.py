"""Learning curves, from the rounds' records."""

from typing import Any

from covey.runs.report.charts import Series
from covey.runs.report.tables import heading


def curve_keys(metrics: list[str]) -> dict[str, tuple[str, ...]]:
    """The learning curves worth drawing: by title, where a round's record holds the value."""
    validation = {heading("Validation", key): ("validation", key) for key in metrics}
    return {**validation, "Training loss": ("train_loss",)}


def curve(records: list[dict[str, Any]], keys: tuple[str, ...]) -> Series:
    """One value of the records, in the rounds that have it."""
    values = (
        (record["round"], (record.get(keys[0], {}) if keys[1:] else record).get(keys[-1]))
        for record in records
    )
    return [(number, value) for number, value in values if value is not None]
