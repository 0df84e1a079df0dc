"""Tables, for a page, a spreadsheet and a paper. A user's text stays text in each."""

import csv
import io
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from covey.runs import wording

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{sign: f"{{{sign}}}" for sign in "[]*"},  # or the line break before a row would take them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "—": "---",
}
_NUMBER = r" *[-+](?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)? *(?:;|\Z)"
_FORMULA = re.compile(rf'\A(?=[\t\r\n])|(?:\A|(?<=;))(?!{_NUMBER})(?=[ "]*[-=+@\uff1d])', re.ASCII)


@dataclass(frozen=True)
class Estimate:
    """A mean with its interval. Either may be missing."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None

    @staticmethod
    def of(entry: Mapping[str, float | None] | None) -> "Estimate":
        """From its entry in a summary."""
        return Estimate(**(entry or {}))

    @property
    def half(self) -> float:
        """Half the width of the interval."""
        return 0.0 if self.high is None or self.low is None else (self.high - self.low) / 2


Cell = str | int | float | Estimate | None


@dataclass(frozen=True)
class Table:
    """Rows under a header. The first `words` columns name a row, and the rest are its figures."""

    header: list[str]
    rows: list[list[Any]]
    words: int

    def texts(self) -> list[list[str]]:
        """The rows as a reader sees them."""
        return [[text(cell) for cell in row] for row in self.rows]

    def csv(self) -> str:
        """Unrounded, with three columns for an estimate."""
        file = io.StringIO()
        writer = csv.writer(file)
        ends = [
            ("", " low", " high") if isinstance(cell, Estimate) else ("",) for cell in self.rows[0]
        ]
        names = [name + end for name, own in zip(self.header, ends, strict=True) for end in own]
        writer.writerow(map(inert, names))
        for row in self.rows:
            parts = ((c.mean, c.low, c.high) if isinstance(c, Estimate) else (c,) for c in row)
            writer.writerow(inert(value) for part in parts for value in part)
        return file.getvalue()

    def latex(self, caption: str) -> str:
        """A `table` environment, for the `booktabs` package."""
        head, *body = (
            " & ".join(map(_latex, row)) + r" \\" for row in [self.header, *self.texts()]
        )
        columns = "l" * self.words + "r" * (len(self.header) - self.words)
        lines = [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(caption)}}}",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
        return "\n".join(lines) + "\n"


def text(cell: Cell) -> str:
    """A cell, rounded.

    >>> text(Estimate(345.12, 343.6, 346.64)), text(Estimate()), text(1200)
    ('345.1 ± 1.5', '—', '1,200')
    """
    if isinstance(cell, Estimate):
        mean = text(cell.mean)
        if cell.high is None:
            return mean
        places = len(mean.partition(".")[2])
        return f"{mean} ± {cell.half:{'.2g' if 'e' in mean else f',.{places}f'}}"
    if isinstance(cell, float):
        return wording.score(cell)
    return "—" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell


def label(value: object) -> str:
    """A setting's value, as a user would type it.

    >>> label("fedavg"), label([50, 50]), label(None), label(0.1 + 0.2)
    ('fedavg', '[50, 50]', 'unset', '0.3')
    """
    if isinstance(value, float):
        return f"{value:.10g}"
    if value is None:
        return "unset"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def heading(split: str, metric: str) -> str:
    """A score's name, after that of its split.

    >>> heading("Test", "macro_f1"), heading("Test", "mae")
    ('Test macro F1', 'Test MAE')
    """
    name = wording.metric(metric)
    return f"{split} {name if name == metric or name[:2].isupper() else name[0].lower() + name[1:]}"


def one_line(words: str) -> str:
    """Without the control characters that would break an SVG or a LaTeX file."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", words)


def inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula, so such text gets an apostrophe.

    One that is set up for decimal commas starts a cell at each semicolon too.

    >>> print(*map(inert, ["=1+1", "-1.5e3", "-1+A1", "a;@b", "-"]))
    '=1+1 -1.5e3 '-1+A1 a;'@b '-
    """
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def _latex(words: str) -> str:
    return "".join(_LATEX.get(sign, sign) for sign in one_line(words))
