"""One contract for every fleet: the same experiment file gives the same run."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from network import SMOOTH, Net
from programs import need_network_namespace
from support import blobs, weights, write_npz

import covey

TESTS = Path(__file__).parent
EXPERIMENT = """
rounds = 3
device = "cpu"
[data]
path = "clients"
[split]
kind = "recording"
validation = 0
[model]
factory = "nets.py:make"
[training]
lr = 0.1
batch_size = 8
[strategy]
name = "scaffold"
[compression]
bits = 16
"""


def isolated(program):
    """Ray and Flower call outside unless they are kept from it."""
    need_network_namespace()
    loopback = TESTS.parent / "benchmarks" / "loopback.sh"
    words = [loopback, sys.executable, TESTS / "clusters.py", program]
    ran = subprocess.run(words, capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stdout[-3000:] + ran.stderr[-3000:]
    return ran.stderr


def on_two_workers():
    covey.run("e.toml", set={"fleet.workers": 2}, out="run")


def on_devices():
    net = Net(["c0", "c1"])
    server = net.serve("e.toml", model=None)
    for name in ("c0", "c1"):
        net.join(name, f"clients/{name}.npz", model=None, set={"model.factory": "nets.py:make"})
    server.result(120)


def on_ray():
    assert "A Ray worker was lost" in isolated("ray_with_a_node_killed")
    assert covey.Sweep("sweep").summary["counts"]["finished"] == 2


def on_flower():
    isolated("flower")
    assert len(list(Path("nodes").glob("*/model/model.safetensors"))) == 2


@pytest.mark.parametrize("fleet", [on_flower, on_ray, on_two_workers, on_devices])
def test_every_fleet_gives_the_local_run(fleet):
    write_npz("clients", blobs((40, 30)))
    Path("nets.py").write_text(SMOOTH)
    Path("e.toml").write_text(EXPERIMENT)
    local = covey.run("e.toml", set={"fleet.workers": 1}, out="local")
    fleet()
    other = covey.Result("run")
    torch.testing.assert_close(weights(other), weights(local), atol=1e-4, rtol=0)
    assert other.metrics == pytest.approx(local.metrics, abs=1e-4)
    assert other.facts.holdings == local.facts.holdings
    for key in ("round", "clients", "flops", "bytes_up", "bytes_down"):
        found, expected = ([record[key] for record in it.rounds] for it in (other, local))
        assert found == pytest.approx(expected, rel=0.01), key
    assert other.report.is_file()


def test_the_flower_app_holds_the_code_and_none_of_this_machines_paths():
    Path("nets.py").write_text(SMOOTH)
    Path("e.toml").write_text(EXPERIMENT)
    app = covey.flower_app("e.toml", out="app", run="/srv/run")
    assert (app / "own_model.py").read_text() == SMOOTH
    assert not [path for path in app.iterdir() if str(Path.cwd()) in path.read_text()]
    with pytest.raises(covey.CoveyError, match="absolute"):
        covey.flower_app("e.toml", out="other", run="run")
    with pytest.raises(covey.CoveyError, match="cannot come from Python"):
        covey.run({"fleet": {"kind": "flower"}}, data=blobs())
