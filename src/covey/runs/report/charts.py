"""Line charts, as SVG for the page."""

import io
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = ("#0b6e8a", "#d9772b", "#6b4fa0", "#3c8d4e", "#b0395b", "#6b7280")

Series = Sequence[tuple[float, float]]

_WIDTH, _HEIGHT = 5.0, 2.9  # inches
_drawing = threading.Lock()  # Matplotlib's style belongs to the whole process
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "covey",
    "text.parse_math": False,
    "font.size": 10,
    "axes.titley": 1.0,  # or the ticks are measured to place a title that is not there
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa3ad",
    "axes.labelcolor": "#566170",
    "xtick.color": "#566170",
    "ytick.color": "#566170",
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e9ed",
}


def chart(draw: Callable[[Axes], object], width: float = _WIDTH, height: float = _HEIGHT) -> str:
    """An SVG file, in the report's style, of what `draw` puts on one pair of axes."""
    with _styled():
        draw(axes := _axes(width, height))
        return _svg(axes)


def inline(svg: str) -> Markup:
    """An SVG file as part of a page. Matplotlib has escaped its text."""
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]+"', "", svg[svg.index("<svg") :]))


def lines(series: Mapping[str, Series], from_zero: bool = False) -> Markup:
    """Values against the round. With several series there is a legend."""
    with _styled():
        axes = _by_round()
        for earlier in filter(None, [*axes.lines, axes.get_legend()]):
            earlier.remove()
        for (label, points), colour in zip(series.items(), COLOURS, strict=False):
            rounds, values = zip(*points, strict=True)
            marker = "o" if len(points) <= 25 else ""
            axes.plot(rounds, values, label=label, color=colour, marker=marker, markersize=3)
        axes.relim()
        axes.autoscale()
        if from_zero:
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        if len(series) > 1:
            axes.legend(frameon=False)
        return inline(_svg(axes))


@cache
def _by_round() -> Axes:
    """Every report has a few such charts, and new axes and ticks cost more than the drawing."""
    axes = _axes(_WIDTH, _HEIGHT)
    axes.set_xlabel("Round")
    axes.xaxis.set_label_coords(0.5, -0.125)  # or each tick is measured to find the place
    axes.yaxis.set_label_coords(0, 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    return axes


@contextmanager
def _styled() -> Iterator[None]:
    with _drawing, rc_context(_STYLE):  # type: ignore[arg-type]
        yield


def _axes(width: float, height: float) -> Axes:
    left, bottom = 0.7 / width, 0.5 / height
    return Figure(figsize=(width, height)).add_axes((left, bottom, 0.98 - left, 0.97 - bottom))


def _svg(axes: Axes) -> str:
    assert isinstance(axes.figure, Figure)
    file, blank = io.StringIO(), dict.fromkeys(("Creator", "Date", "Format", "Type"))
    axes.figure.savefig(file, format="svg", transparent=True, metadata=blank)
    return file.getvalue()
