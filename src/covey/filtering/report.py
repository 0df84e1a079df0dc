"""The report of a replay: one page that opens offline."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from covey.filtering import comparing
from covey.filtering.outcomes import Replay
from covey.runs.report.charts import COLOURS, chart, inline
from covey.runs.report.tables import one_line
from covey.runs.report.templates import render

_SHOWN = 200  # readings of a stream
_STREAMS = 4
_HUGE = 1e300
_SCHEMES = (comparing.OURS, comparing.HOLD, comparing.COMBINED, comparing.ARIMA)
_COLOURS = dict(zip(_SCHEMES, COLOURS, strict=False)) | {comparing.EVERYTHING: COLOURS[-1]}


def page(name: str, result: Replay, summary: Mapping[str, Any], cautions: list[str]) -> str:
    """From the replay, and its summary with the comparison in it."""
    compared = summary["comparison"]
    sweep, deltas = compared["sweep"], compared["delta"]
    unit = " deviations" if result.setup.deviations else ""
    uniform = len(set(deltas)) == 1
    scale = deltas[0] if uniform else 1.0
    axis = f"δ{unit and ', in' + unit}" if uniform else "δ, as a multiple of that given"
    across = [it["factor"] * scale for it in sweep]
    schemes = next(it["schemes"] for it in sweep if it["factor"] == 1)

    def by_delta(figure: str, times: float) -> Markup:
        series = {
            key: [times * it["schemes"][key][figure] / schemes[key]["samples"] for it in sweep]
            for key in schemes
        }
        return _lines(across, series, axis, logarithmic=True)

    errors = {
        "Tolerance (the bound)": [it["bound"] or np.nan for it in sweep],
        "Achieved": [it["eigenvalue_error"] or np.nan for it in sweep],
    }
    devices = range(1, compared["devices"] + 1)
    return render(
        "filtering.html",
        name=name,
        summary=summary,
        unit=unit,
        schemes=schemes,
        delta=", ".join(f"{it:.4g}" for it in (deltas[:1] if uniform else deltas)) + unit,
        scale=scale if uniform else None,
        cautions=cautions,
        signals=[_signal(result, *it) for it in _spaced(result.columns)],
        costs=[
            ("Messages, per 100 readings", by_delta("messages", 100)),
            ("Bytes, per reading", by_delta("bytes", 1)),
        ],
        eigenvalues=[
            ("Relative eigenvalue error", _lines(across, errors, axis, logarithmic=True)),
            *_windows(result),
        ],
        energy=[
            (
                "Readings per packet's energy, summed over devices",
                _lines(devices, compared["energy_efficiency"], "Devices"),
            )
        ],
    )


def _spaced(columns: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    places = np.linspace(0, len(columns), min(_STREAMS, len(columns)), endpoint=False)
    return [columns[int(at)] for at in places]


def _signal(result: Replay, device: str, channel: str) -> tuple[str, Markup]:
    at, rows = result.setup.channels.index(channel), len(result.streams[device])
    truth, known, sent = (
        it[device].reshape(rows, -1)[:, at]
        for it in (result.streams, result.reconstructed, result.sent)
    )
    busy = np.add.reduceat(sent.astype(int), np.arange(0, max(rows - _SHOWN + 1, 1), _SHOWN))
    start = _SHOWN * int(np.argsort(busy)[len(busy) * 3 // 4])
    shown = np.arange(start, min(start + _SHOWN, rows))
    # Matplotlib overflows on a span near the largest float.
    unit = _HUGE if (np.abs(truth[shown]) > _HUGE).any() else 1.0
    truth, known = truth / unit, known / unit

    def draw(axes: Axes) -> None:
        axes.plot(shown, truth[shown], color="#9aa3ad", linewidth=2.2, label="Signal")
        axes.plot(shown, known[shown], color=COLOURS[0], linewidth=1, label="Reconstruction")
        dots = shown[sent[shown]]
        axes.plot(dots, known[dots], ".", color=COLOURS[1], markersize=4, label="Sent")
        axes.set_xlabel("Reading")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        axes.margins(y=0.2)
        axes.legend(frameon=False, ncols=3, loc="upper center", borderaxespad=0)

    return one_line(f"{device}: {channel}" + f", in {unit:g}" * (unit > 1)), inline(chart(draw))


def _windows(result: Replay) -> list[tuple[str, Markup]]:
    if not result.reviews:
        return []
    reviews = result.reviews[: len(result.window_errors)]
    thinned = slice(None, None, len(reviews) // 400 + 1)
    ends = [it.end for it in reviews][thinned]
    errors = {
        "Bound": [np.nan if it.bound is None else it.bound for it in reviews][thinned],
        "Achieved": result.window_errors[thinned],
        "Asked for": [result.setup.tolerance or 0.0] * len(ends),
    }
    return [
        ("In each window", _lines(ends, errors, "Row")),
        (
            "The δ that the fog set",
            _lines(ends, {"δ": [it.delta for it in reviews][thinned]}, "Row"),
        ),
    ]


def _lines(
    across: Sequence[float],
    series: Mapping[str, Sequence[float]],
    label: str,
    logarithmic: bool = False,
) -> Markup:
    def draw(axes: Axes) -> None:
        style: dict[str, Any] = {"marker": "o" if len(across) <= 25 else "", "markersize": 3}
        for at, (name, values) in enumerate(series.items()):
            colour = _COLOURS.get(name, COLOURS[at])
            axes.plot(across, values, label=name, color=colour, zorder=9 - at, **style)
        short = FuncFormatter(lambda value, _: f"{value:.3g}")
        if logarithmic and np.isfinite(list(series.values())).any():
            axes.set(xscale="log", yscale="log")
            axes.set_xticks(across)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_formatter(short)
                axis.set_minor_locator(NullLocator())
            low, high = np.log10(axes.get_ylim())
            if high - low < 3:
                decades = 10.0 ** np.arange(np.floor(low), high)
                ticks = np.outer(decades, [1, 2, 5]).ravel()
                axes.set_yticks(ticks[(ticks >= 10**low) & (ticks <= 10**high)])
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.set_ylim(bottom=0)
        axes.set_xlabel(label)
        if len(series) > 1:
            axes.legend(frameon=False, fontsize=9)

    return inline(chart(draw))
