"""The capture readers, against files that are written here."""

import struct

import capture_files as files
import numpy as np
import pytest
from capture_files import ANNA, BEN, FORMATS, capture, channel
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.data.readers import READERS, atheros, esp32, nexmon, picoscenes
from covey.data.readers.formats import mistaken
from covey.errors import UnreadableError

WHOLE = {name: capture(name) for name in FORMATS}
each_format = pytest.mark.parametrize("name", FORMATS)
DATA_TONES = np.array([k for k in range(-26, 27) if abs(k) not in (0, 7, 21)])


def close(found, csi):
    np.testing.assert_allclose(found, np.abs(csi), rtol=1e-6)


@pytest.mark.parametrize("shape", [(56, 2, 3), (114, 1, 1)])
@pytest.mark.parametrize(("order", "flag"), [("<", b""), (">", b""), ("<", b"\0"), (">", b"\xff")])
def test_atheros_in_both_byte_orders(shape, order, flag):
    csi = channel(*shape, most=512)
    records = [files.atheros(tick, csi, order=order) for tick in (2**32 - 500_000, 500_000)]
    records += [files.atheros(600_000, csi, order=order, error=1)]
    found = atheros.read(flag + b"".join(records))
    close(found.values[1], csi.reshape(len(csi), -1).T)
    assert found.times.tolist() == [0, 1]
    assert found.faults == ("1 packets without sound CSI were left out",)


@pytest.mark.parametrize(("chip", "scale"), [(1, 1), (0x65, 1), (0xDEAD, 1 / 8), (0x6A, 1 / 8)])
@pytest.mark.parametrize(("signal", "order"), [(b"\x11\x11", "<"), (b"\xc6\x94", ">")])
def test_nexmon_chips_header_versions_and_extra_bytes(chip, scale, signal, order):
    csi, how = channel(128), {"chip": chip, "signal": signal, "order": order}
    records = [files.nexmon(250_000 * n, csi, extra=4 * n, **how) for n in (0, 1)]
    found = nexmon.read(files.pcap(records, order))
    close(found.values[:, 0], [scale * csi[np.r_[32 + DATA_TONES, 96 + DATA_TONES]]] * 2)
    assert (found.times.tolist(), found.faults) == ([0, 0.25], ())


def test_nexmon_keeps_the_band_that_the_frames_fill():
    wide = channel(256, most=2000)
    narrow = np.where(np.arange(256) // 64 == 2, wide, 9)
    frames = [narrow, wide, narrow, channel(64), narrow]
    records = [files.nexmon(1000 * n, csi) for n, csi in enumerate(frames)]
    found = nexmon.read(files.pcap([*records, files.nexmon(9000, narrow, snap=500)]))
    close(found.values[:, 0], [wide[160 + DATA_TONES]] * 3)
    assert [fault[:12] for fault in found.faults] == ["1 cut frames", *["1 packets th"] * 2]


def test_nexmon_joins_the_cores_of_a_packet():
    csi = channel(10, 128)
    arrivals = [(0, 0), (0, 8), (0, 1), (1, 0), (1, 1), (2, 1), (2, 0), (2, 8)]
    records = [files.nexmon(1000 * n, csi[link], link=link) for n, link in arrivals]
    found = nexmon.read(files.pcap(records))
    close(found.values[..., 0], [csi[[0, 1, 8], 6]] * 2)
    assert found.times.tolist() == [0, 0.002]


def test_nexmon_names_an_unknown_chip():
    with pytest.raises(UnreadableError, match=r"chip \(0x1234\)"):
        nexmon.read(files.pcap([files.nexmon(0, channel(64), chip=0x1234)]))


@pytest.mark.parametrize("firmware", ["tool", "esp-csi"])
@pytest.mark.parametrize(("secondary", "centre"), [(0, 0), (1, 32), (2, 32)])
def test_esp32_rows_among_boot_messages(firmware, secondary, centre):
    csi, stated = channel(64), 384 if firmware == "tool" else None
    row, later = (files.esp32(t, csi, ANNA, firmware, secondary, stated) for t in (5, 500_005))
    boot = b"ets Jun  8 2016\nrst:0x1 (POWERON_RESET)\n\xff\xfe\x1b[0;32mI (31) boot: [x]\n"
    found = esp32.read(boot + row + row + row[:200] + boot + row[:150] + later + row[:99])
    close(found.values[:, 0], [csi[centre + np.r_[-26:0, 2:27]]] * 3)
    assert found.times.tolist() == [0, 0, 0.5]
    assert found.faults == ("3 cut or garbled rows were left out",)


def test_esp32_follows_a_header_with_other_columns():
    values = " ".join(["3 4"] * 10)
    rows = [f"CSI_DATA,{tick},{ANNA},20,[{values}]\n" for tick in (0, 10**6)]
    with pytest.raises(UnreadableError, match="5 columns"):
        esp32.read("".join(rows).encode())
    found = esp32.read("".join(["type,local_timestamp,mac,len,data\n", *rows]).encode())
    assert (found.times.tolist(), found.values.mean()) == ([0, 1], 5)


def test_esp32_c6_loses_only_its_nulls():
    csi = channel(53) * (np.arange(53) != 26)
    close(esp32.read(files.esp32(0, csi, firmware="c6")).values[0, 0], np.delete(csi, 26))


def test_an_esp32_restart_becomes_a_gap():
    half = capture("esp32", [ANNA] * 3, [10**6, 2 * 10**6, 3 * 10**6])
    found = esp32.read(half + b"rst:0xc (SW_CPU_RESET)\n" + half)
    assert (found.times.tolist(), found.timed_until) == ([0, 1, 2, 5, 6, 7], 2)
    assert "restarted" in found.faults[0]


@pytest.mark.parametrize("uptime", [0, 3000 * 10**6])
def test_an_esp32_restart_without_its_boot_message_is_found_too(uptime):
    ticks = [uptime + n * 10**5 for n in range(1, 41)] + [n * 10**5 for n in range(1, 301)]
    found = esp32.read(capture("esp32", [ANNA] * len(ticks), ticks))
    assert (len(found.times), found.timed_until) == (340, pytest.approx(3.9))


@pytest.mark.parametrize(("version", "frame_version"), [(1, 1), (2, 1), (3, 1), (4, 1), (4, 2)])
@pytest.mark.parametrize(
    ("device", "shape", "pilots"),
    [
        (0x9300, (56, 2, 3), []),
        (0x5300, (30, 3, 2), []),
        (0x1234, (52, 1, 2), []),
        (0x2000, (56, 1, 2), [7, 21, 34, 48]),
    ],
)
def test_picoscenes_devices_and_versions(device, shape, pilots, version, frame_version):
    csi, other = channel(*shape), channel(shape[0], 1, 1)
    frames = [
        files.picoscenes(250_000 * n, it, ANNA, device, version, frame_version)
        for n, it in enumerate([other, csi, csi])
    ]
    found = picoscenes.read(b"".join(frames))
    close(found.values[0], np.delete(csi, pilots, axis=0).reshape(-1, shape[1] * shape[2]).T)
    assert (found.start, found.times.tolist(), found.transmitter) == (0.25, [0, 0.25], ANNA)


@pytest.mark.parametrize(
    ("kind", "bandwidth", "stored", "data"),
    [
        (0, 20, 52, 48),
        (1, 40, 114, 108),
        (2, 80, 242, 234),
        (3, 20, 242, 234),
        (3, 160, 2020, 1960),
    ],
)
def test_an_ax_card_gives_the_standards_data_subcarriers(kind, bandwidth, stored, data):
    how = {"device": 0x2000, "kind": kind, "bandwidth": bandwidth}
    assert picoscenes.read(files.picoscenes(0, channel(stored, 1, 1), **how)).values.size == data


def test_picoscenes_puts_an_intel_cards_antennas_in_order():
    csi = channel(30, 3, 1)
    frame = files.picoscenes(0, csi[:, [2, 0, 1]], device=0x5300, antennas=0b010010)
    close(picoscenes.read(frame).values[0], csi[..., 0].T)


def test_picoscenes_names_a_version_that_it_lacks():
    with pytest.raises(UnreadableError, match="CSI of version 9"):
        picoscenes.read(files.picoscenes(0, channel(56, 1, 1), version=9))


@each_format
def test_two_transmitters_are_never_interleaved(name):
    read, content = READERS[name], capture(name, [BEN, ANNA, ANNA, BEN, ANNA, BEN, ANNA, ANNA])
    every, usual, chosen = read(WHOLE[name]), read(content), read(content, BEN)
    np.testing.assert_array_equal(usual.values, every.values[[1, 2, 4, 6, 7]])
    np.testing.assert_array_equal(chosen.values, every.values[[0, 3, 5]])
    assert (usual.start, usual.transmitters) == (0.05, {ANNA: 5, BEN: 3})
    assert usual.faults == (f"3 packets that are not from {ANNA} were left out",)
    with pytest.raises(UnreadableError, match=f"only from {ANNA}"):
        read(WHOLE[name], BEN)


@each_format
def test_another_format_is_refused_and_named(name):
    feitcsi = struct.pack("<I42xBB4xI216x", 448, 2, 1, 56) + bytes(range(224)) * 2
    others = {repr(key): content for key, content in WHOLE.items() if key != name}
    others |= {"FeitCSI": feitcsi * 3, "'amplitudes'": b"a,b\n1,2\n", "pcapng": b"\n\r\r\n" * 9}
    for sign, content in others.items():
        with pytest.raises(UnreadableError):
            READERS[name](content)
        assert sign in mistaken(content, name)
    assert mistaken(WHOLE[name], name) is None


@each_format
@settings(max_examples=40, deadline=None)
@given(share=st.floats(0, 1, exclude_max=True))
def test_a_cut_file_gives_its_whole_packets_or_nothing(name, share):
    whole = READERS[name](WHOLE[name])
    try:
        found = READERS[name](WHOLE[name][: int(share * len(WHOLE[name]))])
    except UnreadableError:
        assert share < 0.2
    else:
        np.testing.assert_array_equal(found.values, whole.values[: len(found.values)])


@each_format
@settings(max_examples=100, deadline=None)
@given(at=st.integers(0, 4000), lost=st.integers(0, 4), noise=st.binary(max_size=4))
def test_damage_never_crashes_and_stays_within_its_packets(name, at, lost, noise):
    at %= len(WHOLE[name])
    content = WHOLE[name][:at] + noise + WHOLE[name][at + lost :]
    mistaken(content, name)
    try:
        found = READERS[name](content)
    except UnreadableError:
        return
    # No format has a checksum, so the packet that is hit may change unnoticed.
    sound = {row.tobytes() for row in READERS[name](WHOLE[name]).values}
    assert sum(row.tobytes() not in sound for row in found.values) <= 1
    assert np.isfinite(found.values).all()
    assert (np.diff(found.times) >= 0).all()
