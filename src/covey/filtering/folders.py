"""A replay from files to a folder of results."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.errors import CoveyError
from covey.files import check_new, new_folder, write_atomically
from covey.filtering import recordings
from covey.filtering.columns import Layout
from covey.filtering.comparing import Comparison
from covey.filtering.outcomes import Replay
from covey.filtering.replaying import replay
from covey.filtering.rewriting import rewritten
from covey.filtering.settings import Delta
from covey.runs.report.tables import inert


def replay_files(
    path: str | Path,
    value: str | Sequence[str],
    delta: Delta | None = None,
    *,
    out: str | Path,
    device: str | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    report: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Do what `covey filter replay` does, and return the summary. `options` go to `replay`."""
    path, out = Path(path), Path(out)
    check_new(out)
    if out.resolve().is_relative_to(path.resolve()):
        raise CoveyError(f"{out} lies in {path}, so it would be read next time. Choose another.")
    values = [value] if isinstance(value, str) else value
    found = recordings.read(path, Layout(values, device, header, decimal, encoding, sheet))
    result = replay(found.streams, delta, channels=found.channels, **options)
    summary = result.summary
    files: dict[str, bytes | str] = {
        "reconstructed.csv": rewritten(found, result.reconstructed),
        "alerts.csv": _alerts(result),
    }
    if report:
        from covey.filtering.report import page

        summary["comparison"] = Comparison(result).figures()
        files["report.html"] = page(path.resolve().name, result, summary, cautions(summary))
    files["summary.json"] = json.dumps(summary, indent=2) + "\n"
    with new_folder(out) as whole:
        for name, content in files.items():
            write_atomically(whole / name, content)
    return summary


def cautions(summary: Mapping[str, Any]) -> list[str]:
    """What a reader should know before trusting the figures."""
    found = []
    if "tolerance" in summary and not summary["tolerance"]["met"]:
        found.append(
            f"The eigenvalue error, {summary['eigenvalue_error']:.3g}, is over the tolerance. "
            "Ask for a smaller one, or a shorter --window."
        )
    return found


def _alerts(result: Replay) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["row", "score", "threshold", "device", "channel"])
    for row, score, threshold, column in result.alerts:
        writer.writerow([row, score, threshold, *map(inert, result.columns[column])])
    return file.getvalue()
