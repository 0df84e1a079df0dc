"""Figures in words, the same on the terminal and in the report."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from covey.errors import listing
from covey.experiment.schema import Experiment

_METRICS = {
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "precision": "Precision",
    "recall": "Recall",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "mae": "MAE",
    "rmse": "RMSE",
    "mape": "MAPE (%)",
    "wape": "WAPE (%)",
    "loss": "Loss",
}


def metric(key: str) -> str:
    """A score's name. The user's own metrics keep theirs."""
    return _METRICS.get(key, key)


def score(value: float | None) -> str:
    """A score, to about four figures.

    >>> score(0.87654), score(12345.6), score(0.0001234)
    ('0.877', '12,346', '0.000123')
    """
    if value is None:
        return "none"
    if abs(value) >= 1e9 or 0 < abs(value) < 0.01:
        return f"{value:.3g}"
    return f"{value:,.{0 if abs(value) >= 1000 else 1 if abs(value) >= 100 else 3}f}"


def size(count: float) -> str:
    """A number of bytes.

    >>> size(950), size(1_250_000)
    ('950 B', '1.2 MB')
    """
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:.1f} {unit}"
    return f"{count:.0f} B"


def duration(seconds: float) -> str:
    """A length of time.

    >>> duration(0.0312), duration(41.27), duration(400)
    ('31 ms', '41.3 s', '6.7 min')
    """
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"


def unit(experiment: Experiment) -> str:
    """What a score counts."""
    if experiment.data.format == "images":
        return "patients" if experiment.evaluation.unit == "recording" else "images"
    if experiment.evaluation.unit == "recording":
        return "recordings"
    return "windows" if experiment.signal else "forecasts" if experiment.forecast else "samples"


def independent(experiment: Experiment) -> bool:
    """Whether what is scored can have an interval. Windows of one recording are too alike."""
    windows = experiment.data.recordings or experiment.blockage
    return not (windows and experiment.evaluation.unit == "sample")


def threshold_rule(experiment: Experiment) -> str:
    """Where a run's threshold came from."""
    settings = experiment.evaluation
    if settings.threshold == "f-beta":
        blur = f", blurred by {settings.blur:g} in log odds" if settings.blur else ""
        return f"chosen on validation data for the best F-score (β = {settings.beta:g}{blur})"
    if settings.threshold == "recall":
        return f"chosen on validation data for a recall of at least {settings.least_recall:g}"
    return "stated in the settings"


def misleading(summary: Mapping[str, Any] | None, split: str | None) -> list[str]:
    """The scores not to show. MAPE divides by each load, so one zero gives way to WAPE.

    Recall is sensitivity by another name.
    """
    if "clinical" in (summary or {}).get("scores", {}).get(split, {}):
        return ["recall"]
    zeros = (summary or {}).get("forecast", {}).get(split, {}).get("zero_loads")
    return ["mape"] if zeros else []


def by_reason(files: Mapping[str, str]) -> str:
    """Count files without naming them.

    >>> by_reason({"a": "it is empty", "b": "it is empty"})
    'it is empty (2)'
    """
    return "; ".join(f"{why} ({count:,})" for why, count in Counter(files.values()).most_common())


def stand_in(experiment: Experiment) -> str | None:
    """The caveat of a forecast whose known-ahead columns were observed afterwards."""
    if not (experiment.forecast and experiment.forecast.known_from == "observations"):
        return None
    return (
        f"Observed weather ({listing(experiment.forecast.known)}) stood in for a forecast of it, "
        "so errors in real use will be larger."
    )
