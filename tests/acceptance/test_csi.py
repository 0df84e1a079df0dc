"""Real Intel 5300 captures."""

import csv
import io
import json
from pathlib import Path

import csiread
import numpy as np
import pytest
from support import command

import covey
from covey.data.readers.intel5300 import read

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize(
    ("name", "packets", "transmitters"),
    [("sample_0x1_ap", 540, 2), ("sample_0x5_64_3000", 2998, 1), ("example", 26, 2)],
)
def test_the_reader_matches_csiread(public, name, packets, transmitters):
    path = public / f"csi-formats/intel/{name}.dat"
    theirs = csiread.Intel(str(path), 3, transmitters, if_report=False)
    theirs.read()
    expected = np.abs(theirs.get_scaled_csi()).transpose(0, 2, 3, 1).reshape(packets, -1, 30)
    np.testing.assert_allclose(read(path.read_bytes()).values, expected, rtol=1e-5)


def test_every_recording_lasts_seconds_despite_wraps_and_stale_packets(public):
    lengths = [read(f.read_bytes()).times[-1] for f in public.glob("csi-activity/*/*/*.dat")]
    assert len(lengths) == 660
    assert 10 < min(lengths) < max(lengths) < 30


def test_damage_is_named_and_nothing_is_dropped(public):
    findings = covey.inspect("csi-activity", data=public / "csi-activity").findings
    assert not findings.skipped
    assert sum("mid-record" in reason for reason in findings.damaged.values()) == 9
    stale = [name for name, reason in findings.damaged.items() if "stale" in reason]
    assert stale == [f"bedroom/fall/p4_{trial}.dat" for trial in ("06", "11", "12")]


def test_the_recipe_from_raw_files_to_predictions(public):
    done = command("run", "csi-activity", "--data", public / "csi-activity", "--out", "r")
    assert done.returncode == 0
    summary = json.loads(Path("r/summary.json").read_text())
    assert len(summary["scores"]["test"]["per_client"]) == 10
    assert summary["metrics"]["accuracy"] > 0.81  # the centralised baseline
    files = [*public.glob("csi-activity/*/run/*.dat"), *public.glob("csi-idle/*/*/*.dat")]
    rows = list(csv.DictReader(io.StringIO(command("predict", "r", *files).stdout)))
    assert len(rows) == 74
    assert np.mean([row["prediction"] == "run" for row in rows[:70]]) > 0.9
