"""Real captures of the other formats, against csiread."""

import re
import subprocess
import sys

import csiread
import numpy as np
import pytest

from covey.data.readers import READERS
from covey.data.readers.formats import mistaken
from covey.errors import UnreadableError

pytestmark = pytest.mark.acceptance

PACKETS = {
    "intel/log.all_csi.6.7.6.dat": 29,
    "intel/sample_0x5_64_3000.dat": 2998,
    "atheros/ath_csi_1.dat": 401,
    "nexmon/example.pcap": 1,  # in 4 datagrams: 2 cores and 2 streams
    "nexmon/example_43455c0.pcap": 566,
    "nexmon/example_4366c0.pcap": 293,
    "esp32/example_csi.csv": 13,
    "esp32/example_data.csv": 60,
    "esp32/example_100hz_pitraffic.csv": 834,
    "picoscenes/rx_by_iwl5300.csi": 383,
    "picoscenes/picoscenes_iwl5300_example.csi": 112,
    "picoscenes/rx_by_qca9300.csi": 1000,
    "picoscenes/rx_by_usrpN210.csi": 74,
    "picoscenes/picoscenes_ax200_example.csi": 885,
}
# csiread crashes the process on some of these files.
PICOSCENES = """
import sys, csiread, numpy as np
theirs = csiread.Picoscenes(sys.argv[1], {"CSI": (56, 3, 3)}, if_report=False)
theirs.read()
np.save(sys.argv[2], np.abs(theirs.raw["CSI"]["CSI"]))
"""


def format_of(path):
    return path.parent.name.replace("intel", "intel5300")


def read(path):
    return READERS[format_of(path)](path.read_bytes())


def accounted(recording):
    return len(recording.times) + sum(int(re.match(r"\d+", it)[0]) for it in recording.faults)


@pytest.mark.parametrize(("name", "packets"), PACKETS.items())
def test_every_packet_is_used_or_accounted_for(public, name, packets):
    assert accounted(read(public / "csi-formats" / name)) == packets


def test_a_file_of_another_format_is_named(public):
    for path in public.glob("csi-formats/*/*"):
        for name in READERS.keys() - {format_of(path)}:
            with pytest.raises(UnreadableError):
                READERS[name](path.read_bytes())
            assert format_of(path) in mistaken(path.read_bytes(), name).lower()


def test_raspberry_pi_captures_agree_in_shape_despite_their_mixtures(public):
    found = [READERS["nexmon"](path.read_bytes()) for path in public.glob("csi-nexmon/*/*.pcap")]
    assert [(accounted(it), it.values.shape[1:]) for it in found] == [(500, (1, 48))] * 12
    assert all(it.transmitter.startswith("b8:27:eb") and len(it.times) > 400 for it in found)


def test_atheros(public):
    path = public / "csi-formats/atheros/ath_csi_1.dat"
    theirs, ours = csiread.Atheros(str(path), if_report=False), read(path)
    theirs.read()
    expected = np.abs(theirs.csi).reshape(401, 56, 6).transpose(0, 2, 1)
    np.testing.assert_allclose(ours.values, expected, rtol=1e-6)
    np.testing.assert_allclose(ours.times, (theirs.timestamp - theirs.timestamp[0]) / 1e6)


@pytest.mark.parametrize(
    ("name", "chip", "bands", "order"),
    [
        ("example", "4358", 4, [0, 2, 1, 3]),
        ("example_43455c0", "43455c0", 2, slice(None)),
        ("example_4366c0", "4366c0", 1, slice(None)),
    ],
)
def test_nexmon(public, name, chip, bands, order):
    path = public / f"csi-formats/nexmon/{name}.pcap"
    theirs = csiread.Nexmon(str(path), chip, 80, if_report=False)
    theirs.read()
    tones = [k for k in range(-26, 27) if abs(k) not in (0, 7, 21)]
    bins = [64 * band + 32 + tone for band in range(bands) for tone in tones]
    expected = np.fft.fftshift(np.abs(theirs.csi), axes=1)[order][:, bins]
    ours = read(path).values.reshape(expected.shape)
    # csiread scales each packet of floats by a power of two, and then drops the fractions.
    scale = 2 ** np.round(np.log2(expected.sum(axis=1) / ours.sum(axis=1)))[:, None]
    np.testing.assert_allclose(ours * scale, expected, atol=1.5)
    assert chip != "43455c0" or (scale == 1).all()


def test_esp32(public, tmp_path):
    path = public / "csi-formats/esp32/example_data.csv"
    (tmp_path / "rows.csv").write_bytes(path.read_bytes().partition(b"\n")[2])
    theirs = csiread.ESP32(str(tmp_path / "rows.csv"), if_report=False)
    theirs.read()
    expected = np.abs(theirs.csi)[:, np.r_[-26:0, 2:27]]
    np.testing.assert_allclose(read(path).values[:, 0], expected, rtol=1e-6)


@pytest.mark.parametrize("name", [name for name in PACKETS if name.startswith("picoscenes")])
def test_picoscenes(public, tmp_path, name):
    path, saved = public / "csi-formats" / name, tmp_path / "theirs.npy"
    if subprocess.run([sys.executable, "-c", PICOSCENES, path, saved], check=False).returncode:
        pytest.skip("csiread crashes on this file")
    ours, theirs = read(path).values, np.load(saved)
    if "ax200" in name:  # csiread misplaces every pilot after the first
        ours, theirs = ours[:, :1, :7], theirs[:, :7, :1, :1]
    # It does not order an Intel card's antennas, so each subcarrier's pairs are sorted.
    ours = np.sort(ours, axis=1).transpose(0, 2, 1)
    theirs = np.sort(theirs.reshape(*theirs.shape[:2], -1))[:, : ours.shape[1], -ours.shape[2] :]
    remaining = iter(theirs)
    assert all(any(np.allclose(packet, it, rtol=1e-5) for it in remaining) for packet in ours)
