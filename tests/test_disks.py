"""A full disk or a read-only folder loses nothing, and two writers never share a folder."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from support import blobs, model_bytes, run, write_npz
from zoo import mlp

import covey
from covey import CoveyError, filtering
from covey.api import simulation
from covey.clients.journal import Entry, Journal
from covey.data.cache import Cache
from covey.devices.home import Home
from covey.files import new_folder, only_writer
from covey.filtering import journal
from covey.privacy.secret import Secret
from covey.runs.folder import RunFolder
from covey.updates.compression import as_tensor

resource = pytest.importorskip("resource")

FIXTURE = Path(__file__).parent / "fixtures/format-1"


@contextmanager
def room_for(size):
    """No file may grow past this. Python gets an error for it, as for a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {it: it.read_bytes() for it in Path(folder).rglob("*") if it.is_file()}


def test_a_run_resumes_from_wherever_the_disk_filled(monkeypatch):
    monkeypatch.setattr(simulation, "report", lambda _: None)
    settings, data, full = {"rounds": 30}, blobs((8, 8)), set()
    whole = run(settings, data=data, model=mlp)
    for size in (100, 2200, 4000):
        with pytest.raises(OSError) as failure, room_for(size):
            run(settings, data=data, model=mlp, out=f"r{size}")
        full.add(Path(failure.value.filename).name)
        again = run(settings, data=data, model=mlp, out=f"r{size}", resume=True)
        assert model_bytes(again) == model_bytes(whole) and len(again.rounds) == 30
    assert {"round-00000000.bin", "rounds.jsonl"} <= full


def test_results_appear_whole_or_not_at_all():
    Path("in.csv").write_text("v\n" + "1\n" * 5)
    filtering.replay_files("in.csv", "v", 1, out="warm", report=False)
    Path("empty").mkdir()
    for out in ("new", "empty"):
        with pytest.raises(OSError, match=out), room_for(100):  # only the last file is longer
            filtering.replay_files("in.csv", "v", 1, out=out, report=False)
        assert not [*Path(out).glob("*"), *Path().glob(".*.partial")]
        filtering.replay_files("in.csv", "v", 1, out=out, report=False)
        assert Path(out, "reconstructed.csv").read_text() == "v\n" + "1\n" * 5


@pytest.mark.parametrize("there", [False, True])
def test_of_two_writers_of_results_one_is_refused(there):
    if there:
        Path("out").mkdir()
    with pytest.raises(CoveyError, match=r"Another|exists"), new_folder(Path("out")) as first:
        (first / "a").write_text("first")
        with new_folder(Path("out")) as second:
            (second / "b").write_text("second")
    assert [it.name for it in Path("out").iterdir()] == ([] if there else ["b"])


def test_the_cache_and_a_key_leave_no_part():
    cache = Cache("settings")
    with room_for(10):
        cache.put("file", {"x": np.zeros(100)})
        with pytest.raises(OSError):
            Secret.standing()
    assert cache.get("file") is None and not contents(".")
    assert Secret.standing() == Secret.standing()


def test_a_device_keeps_its_state_and_its_log_whole():
    home, entry = Home(Path("state"), "run", "a"), Entry("d", {}, {"": as_tensor(bytes(999))})
    with home.open():
        home.note(trained=True), home.log("hello", b"")
        (entries := Journal(Path("state/journal"))).put((1, 0), entry, private=True)
        before = contents("state")
        with room_for(len(before[Path("state/sent.jsonl")]) + 9):
            with pytest.raises(OSError, match=r"sent\.jsonl"):
                home.log("update", b"")
            with pytest.raises(OSError, match="round-00000002"):
                entries.put((2, 0), entry, private=True)
        assert contents("state") == before and entries.latest == (1, 0)
        with pytest.raises(CoveyError, match="Another device"), Home(home.path, "run", "a").open():
            pass


def test_a_fog_goes_on_without_a_reading_twice_or_a_gap_unmarked():
    device, fog = filtering.Device(0.0, ["v"]), filtering.Fog()
    with (
        pytest.raises(OSError, match="fog"),
        room_for(1000),
        journal.Journal(Path("fog"), fog) as own,
    ):
        for number in range(50):
            own.add(fog.receive("d", device.push(number**3 % 17 + 0.5)))
            own.flush()
    kept = Path("fog/reconstructed.csv").read_text().rpartition("\n")[0]
    with journal.Journal(Path("fog"), fog := filtering.Fog()) as own:
        own.add(fog.receive("d", device.push(100)))
        device.obey(dict(fog.orders())["d"])
        own.add(fog.receive("d", device.push(200)))
    text = Path("fog/reconstructed.csv").read_text()
    assert text.startswith(kept)
    spans = [[int(it) for it in line.split(",")[3:5]] for line in text.splitlines()[1:]]
    assert [n for first, count in spans for n in range(first, first + count)] == [
        *range(number + 3)
    ]


def test_a_sweep_and_a_server_are_alone_in_their_folders():
    options = {"data": blobs((8, 8)), "model": mlp, "out": "s"}
    with RunFolder("s").locked(), pytest.raises(CoveyError, match="Another run"):
        covey.sweep({"split": {"kind": "recording"}}, seeds=2, **options)
    covey.invite("a", out="r", url="https://127.0.0.1:1")
    serving = only_writer(Path("r/server/.serving-lock"), "")
    with serving, pytest.raises(CoveyError, match="being served already"):
        covey.serve({"rounds": 1}, model=mlp, out="r", listen="127.0.0.1:0")


# Root may write anywhere, so only a mount is truly read-only.
MOUNTED = """
import subprocess, sys
import covey
from covey.cli.main import main
from covey.runs.folder import RunFolder

def mount(*words):
    subprocess.run(["mount", *words], check=True)

def command(*words):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as end:
        print(end.code or "done")

mount("--bind", "-o", "ro", "kept", "kept")
sys.path.insert(0, "kept")
import kernel
print(kernel.twice(21), RunFolder("kept/simulated").busy)
command("report", "kept/simulated", "--out", "page.html")
settings = ["kept/simulated/experiment.toml", "--data", "clients", "--set", "rounds=40"]
command("run", *settings, "--out", "kept/new")
mount("-t", "tmpfs", "-o", "size=48k", "none", "small")
command("run", *settings, "--out", "small/run")
mount("-o", "remount,size=1m", "small")
command("run", *settings, "--out", "small/run", "--resume")
print(len(covey.Result("small/run").rounds))
"""
KERNEL = """
from covey.compiling import compiler

@compiler()
def twice(x):
    return 2 * x
"""


def test_the_command_on_a_read_only_and_a_full_disk():
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    shutil.copytree(FIXTURE, "kept"), Path("small").mkdir(), write_npz("clients", blobs((20, 20)))
    Path("kept/kernel.py").write_text(KERNEL), Path("kept/simulated/.covey-lock").touch()
    homeless = dict.fromkeys(("XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(Path("kept/x").absolute()))
    done = subprocess.run(
        [*private, sys.executable, "-c", MOUNTED],
        env=os.environ | homeless | {"MPLCONFIGDIR": matplotlib.get_cachedir()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    said = [it for it in done.stdout.splitlines() if not it.startswith(("Round", "Accu", "Report"))]
    assert said[:3] == ["42 False", "page.html", "done"] and said[-2:] == ["done", "40"]
    assert said[3].startswith(f"Error: {os.strerror(errno.EROFS)}: kept/new")
    assert said[4].startswith(f"Error: {os.strerror(errno.ENOSPC)}: small/run/")
    assert said[4].endswith("run it again with --out small/run --resume.")
