"""What is done to start quickly leaves no trace in results, or in the user's program."""

import gc
import subprocess
import sys
import weakref
from types import ModuleType

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from covey.runs.report.charts import lines
from covey.signal.blas import one_thread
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


def test_tritons_cycles_are_freed_at_exit():
    program = """
import gc, os, sys, types
from covey.startup import spare_imports
class Binding:
    def __del__(self, write=os.write):
        write(1, b"freed")
spare_imports()
sys.modules["triton"] = types.ModuleType("triton")
binding = sys.modules["triton"].binding = Binding()
binding.itself = binding
gc.collect()
"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"freed"


def test_numpy_gets_its_threads_back_when_the_last_step_ends():
    def threads():
        return [it["num_threads"] for it in threadpool_info() if "numpy" in it["filepath"]]

    with threadpool_limits(2, "blas"):
        before, steps = threads(), [one_thread(), one_thread()]
        for step in steps:
            step.__enter__()
        steps[0].__exit__(None, None, None)  # as threads may end, in the order that they began
        assert threads() == [1] * len(before)
        steps[1].__exit__(None, None, None)
        assert threads() == before


def test_a_chart_does_not_depend_on_those_drawn_before_it():
    def small():
        return lines({"": [(1, 0.5), (2, 0.25)]})

    first = small()
    lines({"a": [(n, 1e9 + n) for n in range(1, 500)], "b": [(3, -4.0)]}, from_zero=True)
    assert small() == first
    lines({"": [(1, float("nan"))]})
    assert small() == first


def test_the_accountant_loads_alone_and_leaves_its_package_whole():
    program = """
import sys
from covey.privacy.accounting import Spending, calibrate, epsilon
spent = epsilon([Spending(calibrate(Spending(1, 10), 2, 1e-5), 10)], 1e-5)
print(round(spent, 2), "scipy.signal" in sys.modules)
import dp_accounting
print(dp_accounting.rdp.RdpAccountant().supports(dp_accounting.GaussianDpEvent(1)))
"""
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"2.0",
        b"False",
        b"True",
    ]
