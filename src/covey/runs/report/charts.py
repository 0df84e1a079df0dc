"""Line charts, as SVG for the page."""

import io
import re
from collections.abc import Callable, Mapping, Sequence

from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

COLOURS = ("#0b6e8a", "#d9772b", "#6b4fa0", "#3c8d4e", "#b0395b", "#6b7280")

Series = Sequence[tuple[float, float]]

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "covey",
    "text.parse_math": False,
    "font.size": 10,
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


def chart(draw: Callable[[Axes], object], width: float = 5, height: float = 2.9) -> str:
    """An SVG file, in the report's style, of what `draw` puts on one pair of axes."""
    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(width, height))
        left, bottom = 0.7 / width, 0.5 / height
        draw(figure.add_axes((left, bottom, 0.98 - left, 0.97 - bottom)))
        file = io.StringIO()
        blank = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(file, format="svg", transparent=True, metadata=blank)
    return file.getvalue()


def inline(svg: str) -> Markup:
    """An SVG file as part of a page. Matplotlib has escaped its text."""
    return Markup(re.sub(r' xmlns(:\w+)?="[^"]+"', "", svg[svg.index("<svg") :]))


def lines(series: Mapping[str, Series], from_zero: bool = False) -> Markup:
    """Values against the round. With several series there is a legend."""

    def draw(axes: Axes) -> None:
        for (label, points), colour in zip(series.items(), COLOURS, strict=False):
            rounds, values = zip(*points, strict=True)
            marker = "o" if len(points) <= 25 else ""
            axes.plot(rounds, values, label=label, color=colour, marker=marker, markersize=3)
        axes.set_xlabel("Round")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        if from_zero:
            axes.set_ylim(0, 1.05 * axes.get_ylim()[1])
        if len(series) > 1:
            axes.legend(frameon=False)

    return inline(chart(draw))
