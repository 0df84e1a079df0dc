"""The cache of compiled code, when several processes share it."""

import runpy
from pathlib import Path

import numpy as np

KERNEL = """
from covey.compiling import compiler

@compiler()
def second(x):
    return x[1]
"""


def test_two_who_save_at_once_do_not_get_each_others_code(monkeypatch):
    Path("shared_kernel.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(".")

    def fresh():
        return runpy.run_module("shared_kernel")["second"]

    one, other = fresh(), fresh()
    one(np.arange(4.0))
    # The other read the index before the first wrote it, and wrote it before the first did.
    files = other._cache._cache_file
    files._load_index, files._save_index = dict, lambda _: None
    other(np.arange(4, dtype=np.float32))

    later = fresh()
    assert later(np.arange(4.0)) == 1
    assert later.stats.cache_hits
