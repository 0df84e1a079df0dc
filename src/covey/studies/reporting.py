"""Write the report of a run, of a sweep, or of several runs side by side."""

import os
from collections.abc import Iterable
from pathlib import Path

from covey.api import result
from covey.api.result import FilePath, Result
from covey.errors import CoveyError
from covey.files import write_atomically
from covey.runs.folder import RunFolder
from covey.runs.report.comparison import comparison
from covey.runs.report.page import page_of
from covey.studies.folder import SweepFolder
from covey.studies.page import write_report
from covey.studies.sweeping import Sweep

Reported = FilePath | Result | Sweep


def report(runs: Reported | Iterable[Reported], out: FilePath | None = None) -> Path:
    """Write a run's or a sweep's report again, even while it is unfinished; or compare runs.

    Args:
        out: The page to write. For a comparison it is `comparison.html` by default.

    Returns:
        The page's path.
    """
    given = [runs] if isinstance(runs, str | os.PathLike | Result | Sweep) else runs
    paths = [it.path if isinstance(it, Result | Sweep) else Path(it).expanduser() for it in given]
    paths = list({path.resolve(): path for path in paths}.values())
    if not paths:
        raise CoveyError("Name one or more run folders to report on.")
    sweeps = [folder for folder in map(SweepFolder, paths) if folder.started]
    if len(paths) == 1 and out is not None and not sweeps:  # the run's folder may be read-only
        return _save(page_of(RunFolder(paths[0])), out)
    if len(paths) == 1:
        page = write_report(sweeps[0]) if sweeps else result.report(paths[0])
        return page if out is None else _save(page.read_text("utf-8"), out)
    if sweeps:
        raise CoveyError(
            f"{sweeps[0].path} is a sweep. Name it alone, or name some of the folders in its runs/."
        )
    return _save(comparison(list(map(RunFolder, paths))), out or "comparison.html")


def _save(page: str, out: FilePath) -> Path:
    path = Path(out).expanduser()
    if path.exists() and not (path.is_file() and b"Covey</title>" in path.read_bytes()):
        raise CoveyError(f"{path} exists and is not a Covey report. Choose another file for --out.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page)
    return path
