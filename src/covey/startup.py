"""Make imports quick: spare the garbage collector what they make, and skip what is not needed.

torch and Matplotlib make a million objects that last as long as the process. The collector would
look through them again and again as they load, and once more at exit: over a second in all.
"""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec, module_from_spec

_modules = 0


def spare_imports() -> None:
    """For the rest of this process, which must be one of Covey's own programs."""
    if _set_aside not in gc.callbacks:
        gc.callbacks.append(_set_aside)


@contextmanager
def sparing_imports() -> Iterator[None]:
    """For a while, in a user's program, whose own objects must still be finalised at exit."""
    global _modules
    if _set_aside in gc.callbacks:
        yield
        return
    _modules = before = len(sys.modules)
    spare_imports()
    try:
        yield
    finally:
        gc.callbacks[:] = [it for it in gc.callbacks if it is not _set_aside]
        if _modules != before:
            gc.unfreeze()


@contextmanager
def collector_paused() -> Iterator[None]:
    """For a block that makes many objects and no cycles, where collecting can be half the time."""
    running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if running:
            gc.enable()


@contextmanager
def only_parts_of(package: str) -> Iterator[None]:
    """Have the block import a package's modules without its `__init__`, which imports them all.

    They are then forgotten, so that whoever imports the package later gets it whole.
    """
    if package in sys.modules or not (spec := find_spec(package)):
        yield
        return
    sys.modules[package] = module_from_spec(spec)
    try:
        yield
    finally:
        for name in [it for it in sys.modules if it.partition(".")[0] == package]:
            del sys.modules[name]


@atexit.register
def _release() -> None:
    """Triton, part of torch for GPUs, prints a page of leaks unless its cycles are freed."""
    if "triton" in sys.modules and _set_aside in gc.callbacks:
        gc.callbacks.remove(_set_aside)
        gc.unfreeze()


def _set_aside(phase: str, _details: dict[str, int]) -> None:
    """What is frozen is still freed by its reference count, so only cycles stay for good."""
    global _modules
    if phase == "stop" and len(sys.modules) > _modules:
        _modules = len(sys.modules)
        gc.freeze()
