"""Load a user's function from `FILE.py:NAME` or `package.module:NAME`."""

import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from xxhash import xxh3_64_hexdigest

from covey.errors import CoveyError, suggestion


def load_function(reference: str, key: str) -> Callable[..., Any]:
    """Import the function that the setting `key` names."""
    place, _, name = reference.rpartition(":")
    if not place or not name.isidentifier():
        raise CoveyError(f'{key} is {reference!r}. Write it as "FILE.py:FUNCTION".')
    if place.endswith(".py") and not Path(place).is_file():
        raise CoveyError(f"{key}: there is no file {place}.")
    try:
        module = _run_file(Path(place)) if place.endswith(".py") else import_module(place)
    except Exception as error:
        raise CoveyError(f"{key}: {place} failed to load. {describe(error)}") from error
    function = getattr(module, name, None)
    if not callable(function):
        names = [n for n, value in vars(module).items() if callable(value) and n[0] != "_"]
        raise CoveyError(f"{key}: {place} has no function {name!r}. {suggestion(name, names)}")
    return function


def source_digest(reference: str) -> str:
    """A fingerprint of the file behind a reference that has been loaded."""
    place, _, name = reference.rpartition(":")
    file = place if place.endswith(".py") else getattr(sys.modules.get(place), "__file__", None)
    return f"{name}:{xxh3_64_hexdigest(Path(file).read_bytes()) if file else place}"


def describe(error: BaseException) -> str:
    """An exception in one line, with the last place in the user's code that it passed."""
    places = [
        f" ({Path(frame.filename).name}, line {frame.lineno})"
        for frame in traceback.extract_tb(error.__traceback__)
        if is_users(frame.filename)
    ]
    return f"{type(error).__name__}: {error}{places[-1] if places else ''}"


def is_users(file: str) -> bool:
    """Whether a source file is the user's own, as against Python's, Covey's or a library's."""
    path = Path(file)
    theirs = (Path(traceback.__file__).parent, Path(__file__).parents[1])
    return (
        path.suffix == ".py"
        and not {"site-packages", "dist-packages"} & set(path.parts)
        and not any(path.is_relative_to(folder) for folder in theirs)
    )


def _run_file(path: Path) -> ModuleType:
    """Run the file afresh, so that an edit counts in a notebook that stays open."""
    module = ModuleType(f"covey_user_{xxh3_64_hexdigest(bytes(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # so that the file can import its neighbours
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
