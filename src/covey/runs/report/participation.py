"""The report's part on who took part when, and at what cost."""

from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from covey.runs.cost import cost
from covey.runs.folder import RunFolder
from covey.runs.report.charts import COLOURS, chart, inline
from covey.runs.report.templates import render
from covey.statistics import energy

_MOST_ROWS = 40
_STATES = {
    "took_part": ("Took part", COLOURS[0]),
    "offline": ("Offline", "#b8c0c9"),
    "late": ("No answer in time", COLOURS[1]),
    "rejected": ("Rejected", COLOURS[4]),
}
_PARTS = {"compute": "Computing", "transfer": "Transfer", "waiting": "Waiting for the deadline"}


def section(folder: RunFolder) -> str:
    """The rendered HTML, or nothing before the first round."""
    if not (records := folder.records()):
        return ""
    facts, spent = folder.facts(), cost(records)
    names = [name for name, held in facts.holdings.items() if "train" in held.samples]
    varies = any("took_part" in record for record in records)
    named = all(isinstance(record.get("took_part", []), list) for record in records)
    return render(
        "participation.html",
        cost=spent,
        parts=_PARTS,
        energy=energy,
        real=folder.served,
        attendance=varies and named and _attendance(records, names[:_MOST_ROWS]),
        clients=len(names),
        most_rows=_MOST_ROWS,
        below_quorum=sum("below_quorum" in record for record in records),
        times="clock" in spent and _times(records),
    )


def _attendance(records: list[dict[str, Any]], names: list[str]) -> Markup:
    def draw(axes: Axes) -> None:
        seen = {}
        for row, name in enumerate(names):
            for key, (label, colour) in _STATES.items():
                everyone = [name] if key == "took_part" else []
                marks = np.array([0, *(name in it.get(key, everyone) for it in records), 0])
                edges = np.flatnonzero(np.diff(marks)).reshape(-1, 2)
                if len(edges):
                    spans = [(start + 0.5, stop - start) for start, stop in edges]
                    axes.broken_barh(spans, (row - 0.4, 0.8), color=colour, linewidth=0)
                    seen[key] = Patch(color=colour, label=label)
        axes.set(xlabel="Round", xlim=(0.5, len(records) + 0.5), ylim=(len(names) - 0.5, -0.5))
        axes.set_yticks(range(len(names)), [it if len(it) < 21 else f"…{it[-19:]}" for it in names])
        axes.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
        axes.grid(visible=False)
        axes.set_position((0.15, 0.5 / height, 0.83, 1 - 0.9 / height))
        handles = [seen[key] for key in _STATES if key in seen]
        axes.legend(
            handles=handles, ncols=4, frameon=False, loc="lower left", bbox_to_anchor=(0, 1)
        )

    height = 1.0 + 0.22 * max(3, len(names))
    return inline(chart(draw, 10, height))


def _times(records: list[dict[str, Any]]) -> Markup:
    def draw(axes: Axes) -> None:
        edges, below = np.arange(len(records) + 1) + 0.5, np.zeros(len(records))
        for (key, label), colour in zip(_PARTS.items(), (*COLOURS[:2], "#b8c0c9"), strict=True):
            seconds = np.array([it.get("clock", {}).get(key, 0.0) for it in records])
            if seconds.any():
                axes.stairs(
                    below + seconds, edges, baseline=below, fill=True, color=colour, label=label
                )
            below = below + seconds
        axes.set(xlabel="Round", ylim=(0, 1.25 * below.max() or 1))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.legend(ncols=3, frameon=False, loc="upper left", fontsize=9, columnspacing=1)

    return inline(chart(draw))
