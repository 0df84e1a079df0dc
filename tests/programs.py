"""What some tests need beyond Python. Where it is absent they skip, but never in CI."""

import os
import shutil
import subprocess

import pytest


def _lacking(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def find(*names):
    """The path of the first of these programs that is installed."""
    path = f"{os.environ['PATH']}{os.pathsep}/usr/sbin"
    found = [it for name in names if (it := shutil.which(name, path=path))]
    return found[0] if found else _lacking(f"the program {names[0]}")


def need_network_namespace():
    """As `benchmarks/loopback.sh` makes one."""
    ways = (["--net"], ["--net", "--map-root-user"])
    tried = ([find("unshare"), *way, "ip", "link", "set", "lo", "up"] for way in ways)
    if all(subprocess.run(words, capture_output=True).returncode for words in tried):
        _lacking("a network namespace, and the program ip")
