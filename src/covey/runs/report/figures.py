"""Figures that set runs or settings side by side. Each is a whole SVG file."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from covey.runs.report.charts import COLOURS, Series, chart
from covey.runs.report.tables import Estimate, label, one_line

MOST_SERIES = 2 * len(COLOURS)

Limits = tuple[float, float]
ANY: Limits = (-math.inf, math.inf)

_WIDTH, _PLOT, _ROW, _LETTER = 5.0, 2.9, 0.2, 0.072  # inches
_LONGEST = 60


def curves(series: Mapping[str, Series], title: str) -> str:
    """Values against the round."""

    def draw(axes: Axes) -> None:
        for number, points in enumerate(list(series.values())[:MOST_SERIES]):
            marker = "o" if len(points) <= 25 else ""
            rounds, values = [point[0] for point in points], [point[1] for point in points]
            axes.plot(rounds, values, marker=marker, markersize=3, **_style(number))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))

    return _with_legend(draw, list(series), "Round", title)


def against(
    series: Mapping[str, Sequence[tuple[Any, Estimate]]], key: str, title: str, limits: Limits = ANY
) -> str:
    """Scores with their intervals, against the values of one setting."""
    shown = list(series.values())[:MOST_SERIES]
    values = {label(value): value for points in shown for value, _ in points}
    numeric = all(type(value) in (int, float) for value in values.values())
    names = sorted(values, key=values.__getitem__) if numeric else list(values)
    spots = _spread([values[name] for name in names]) if numeric else range(len(names))
    places = dict(zip(names, spots, strict=True))
    span = (spots[-1] - spots[0]) or 1

    def draw(axes: Axes) -> None:
        for number, points in enumerate(shown):
            aside = (number - (len(shown) - 1) / 2) * span / 90  # so that intervals do not overlap
            ordered = sorted(points, key=lambda point: places[label(point[0])])
            style: dict[str, Any] = _style(number) | ({} if numeric else {"linestyle": ""})
            axes.errorbar(
                [places[label(value)] + aside for value, _ in ordered],
                [math.nan if it.mean is None else it.mean for _, it in ordered],
                [it.half for _, it in ordered],
                marker="o",
                markersize=4,
                markerfacecolor=None if number < len(COLOURS) else "white",
                elinewidth=0.8,
                **style,
            )
        step = math.ceil(len(names) / 12)
        room = max(5, 56 * step // len(names))
        axes.set_xticks(spots[::step], [_short(name, room) for name in names[::step]])
        axes.set_xlim(spots[0] - span / 8, spots[-1] + span / 8)
        axes.set_ylim(_within(axes.get_ylim(), limits))

    return _with_legend(draw, list(series), key, title)


def dots(
    rows: Mapping[str, tuple[Estimate, Sequence[float]]], title: str, limits: Limits = ANY
) -> str:
    """A row for each name: its mean, its interval, and the scores behind them."""
    names = [_short(name, 36) for name in rows]
    height = 0.75 + 0.4 * len(rows)

    def draw(axes: Axes) -> None:
        for place, (it, scores) in enumerate(rows.values()):
            axes.plot(scores, [place + 0.22] * len(scores), "|", color=COLOURS[-1], markersize=6)
            if it.mean is not None:
                axes.errorbar(it.mean, place, xerr=it.half, marker="o", color=COLOURS[0])
        axes.set_yticks(range(len(rows)), names)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlim(_within(axes.get_xlim(), limits))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.set_xlabel(_short(title))
        left = (0.3 + _LETTER * max(map(len, names))) / _WIDTH
        axes.set_position((left, 0.55 / height, 0.96 - left, 1 - 0.65 / height))

    return _chart(draw, height)


def _within(span: Limits, limits: Limits) -> Limits:
    return max(span[0], limits[0]), min(span[1], limits[1])


def _spread(values: list[float]) -> Sequence[float]:
    """Places on a linear scale, else on a logarithmic one, else evenly: the first with room."""
    for places in (values, [math.log(value) for value in values if value > 0]):
        gaps = [right - left for left, right in pairwise(places)]
        if len(places) == len(values) and all(gap >= sum(gaps) / 9 for gap in gaps):
            return places
    return range(len(values))


def _with_legend(draw: Callable[[Axes], None], names: list[str], across: str, up: str) -> str:
    """The legend goes under the plot, where names of any length hide nothing."""
    shown = [_short(name) for name in names[:MOST_SERIES]] if any(names) else []
    handles = [Line2D([], [], **_style(number)) for number in range(len(shown))]
    if len(names) > MOST_SERIES:
        shown.append(f"and {len(names) - MOST_SERIES} more, not drawn")
        handles.append(Line2D([], [], linestyle=""))
    columns = 2 if max(map(len, shown), default=0) <= 28 else 1
    below = _ROW * math.ceil(len(shown) / columns) + 0.1 * bool(shown)
    height = _PLOT + below

    def whole(axes: Axes) -> None:
        draw(axes)
        axes.set_xlabel(_short(across))
        axes.set_ylabel(_short(up, 32))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.set_position((0.16, (below + 0.5) / height, 0.82, (_PLOT - 0.7) / height))
        if shown:
            # Matplotlib leaves out a name that starts with an underscore.
            entries = [f" {name}" for name in shown]
            axes.figure.legend(
                handles, entries, loc="lower center", ncols=columns, frameon=False, fontsize=9
            )

    return _chart(whole, height)


def _chart(draw: Callable[[Axes], None], height: float) -> str:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw the text
        return chart(draw, _WIDTH, height)


def _style(number: int) -> dict[str, Any]:
    dashed, colour = divmod(number, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": "--" if dashed else "-"}


def _short(name: str, most: int = _LONGEST) -> str:
    """Cut from the middle, since like names differ at either end."""
    name, half = one_line(name), most // 2
    return name if len(name) <= most else f"{name[:half]}…{name[1 - half :]}"
