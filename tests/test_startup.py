"""What is done to start quickly leaves no trace in results, or in the user's program."""

import gc
import sys
import weakref
from types import ModuleType

import pytest

from covey.runs.report.charts import lines
from covey.startup import sparing_imports


class Knot:
    def __init__(self):
        self.itself = self


def test_a_users_cycles_are_still_collected_after_an_import_was_spared(monkeypatch):
    before, knot = list(gc.callbacks), Knot()
    gc.callbacks.clear()  # the tests' own process spares its imports for good
    try:
        with pytest.raises(KeyError), sparing_imports():
            monkeypatch.setitem(sys.modules, "late", ModuleType("late"))
            gc.collect(0)
            assert all(it is not knot for it in gc.get_objects())
            raise KeyError
        assert not gc.callbacks
    finally:
        gc.callbacks[:] = before
    seen, knot = weakref.ref(knot), None
    gc.collect()
    assert seen() is None
    gc.freeze()


def test_a_chart_does_not_depend_on_those_drawn_before_it():
    def small():
        return lines({"": [(1, 0.5), (2, 0.25)]})

    first = small()
    lines({"a": [(n, 1e9 + n) for n in range(1, 500)], "b": [(3, -4.0)]}, from_zero=True)
    assert small() == first
    lines({"": [(1, float("nan"))]})
    assert small() == first
