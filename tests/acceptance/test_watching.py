"""Watching real captures."""

import numpy as np
import pytest

import covey
from covey.data.readers import READERS
from covey.experiment.data_settings import Data
from covey.inference.live.decoding import Captures

pytestmark = pytest.mark.acceptance


def test_falls_raise_one_event_each_and_the_idle_data_no_more_than_is_documented(public):
    data, settings = public / "csi-activity", {"split.holdout.person": "p1", "fleet.workers": 1}
    bundle = covey.export(covey.run("csi-falls", data=data, set=settings, out="run"), "bundle")
    falls = covey.alarms(bundle, data, only={"person": "p1", "label": "fall"})["fall"]
    assert falls.found >= 0.9 * falls.count and not falls.repeats
    # The aim is none, and it is not met: see docs/results.md. This keeps it from getting worse.
    idle = covey.alarms(bundle, public / "csi-idle").values()
    assert sum(it.count for it in idle) == 4 and sum(it.false_alarms for it in idle) <= 2


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("intel5300", "intel/sample_0x5_64_3000.dat"),
        ("atheros", "atheros/ath_csi_1.dat"),
        ("nexmon", "nexmon/example_43455c0.pcap"),
        ("esp32", "esp32/example_100hz_pitraffic.csv"),
        ("picoscenes", "picoscenes/picoscenes_ax200_example.csi"),
    ],
)
def test_a_real_capture_read_in_parts_is_the_whole(public, name, file):
    content = (public / "csi-formats" / file).read_bytes()
    decoder = Captures(Data(format=name, pattern="{label}"))
    parts = [
        it for at in range(0, len(content), 30_011) for it in decoder.feed(content[at:][:30_011])
    ]
    values = [values for _, values in [*parts, *decoder.feed(b"", pause=True)]]
    np.testing.assert_array_equal(np.concatenate(values), READERS[name](content).values)
