"""The report's sections on a load forecast."""

from datetime import datetime, timedelta
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from covey.experiment.schema import Experiment
from covey.runs import wording
from covey.runs.report.charts import COLOURS, chart, inline
from covey.runs.report.templates import render

SIGNIFICANT = 0.05


def sections(experiment: Experiment, summary: dict[str, Any] | None, split: str | None) -> Markup:
    """Nothing, unless the run is a forecast that has been scored."""
    if not summary or not (scored := summary.get("forecast", {}).get(split)):
        return Markup()
    band, found = summary["forecast"].get("band"), summary.get("diagnostics", {})
    compared, hidden = scored.get("compared"), wording.misleading(summary, split)
    spread = found.get("spread", {})
    return render(
        "forecast.html",
        settings=experiment.forecast,
        split="training" if split == "train" else split,
        scored=scored,
        band=band,
        compared=compared,
        keys=[key for key in compared["model"] if key not in hidden] if compared else [],
        traces={
            name: (it["start"], _trace(it, band)) for name, it in found.get("traces", {}).items()
        },
        names=spread.get("clients", []),
        matrices={"Levene": spread.get("levene"), "Fligner-Killeen": spread.get("fligner")},
        significant=SIGNIFICANT,
    )


def _trace(trace: dict[str, Any], band: dict[str, float] | None) -> Markup:
    hours, start = np.array(trace["hours"]), datetime.fromisoformat(trace["start"])
    # A NaN breaks the lines where readings are missing.
    gaps = np.flatnonzero(np.diff(hours) > np.diff(hours).min(initial=1)) + 1
    hours, actual, forecast, level = (
        np.insert(np.array(trace[key], float), gaps, np.nan)
        for key in ("hours", "actual", "forecast", "level")
    )

    def draw(axes: Axes) -> None:
        axes.plot(hours, actual, color="#1c2430", linewidth=1.1, label="Actual")
        axes.plot(hours, forecast, color=COLOURS[1], linewidth=1.1, label="Forecast")
        if band:
            floor = 0 if np.nanmin([actual, forecast]) >= 0 else -np.inf
            low, high = (np.maximum(forecast + band[key] * level, floor) for key in ("low", "high"))
            axes.fill_between(hours, low, high, color=COLOURS[1], alpha=0.2, lw=0, label="80% band")
        ticks = np.arange(-(start.hour + start.minute / 60) % 24, np.nanmax(hours), 24)
        axes.set_xticks(ticks, [f"{start + timedelta(hours=it):%a}" for it in ticks.tolist()])
        bottom, top = axes.get_ylim()
        axes.set_ylim(bottom, top + 0.16 * (top - bottom))
        axes.legend(frameon=False, ncols=3, loc="upper center", borderaxespad=0)

    return inline(chart(draw))
