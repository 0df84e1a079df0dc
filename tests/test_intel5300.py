"""The reader against logs packed bit by bit here, and against csiread."""

import struct

import csiread
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.data.readers.intel5300 import read
from covey.errors import UnreadableError


def packet(ticks, csi, antennas=(0, 1, 2), noise=-90):
    """One record. `csi` is complex, as `[subcarriers, receive chains, transmitters]`."""
    bits = ""
    for subcarrier in csi:
        bits += "000"
        for value in subcarrier.ravel():
            bits += "".join(f"{int(part) & 255:08b}"[::-1] for part in (value.real, value.imag))
    payload = int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little")
    selection = sum(antenna << 2 * chain for chain, antenna in enumerate(antennas))
    fields = (
        ticks % 2**32,
        0,
        0,
        *csi.shape[1:],
        30,
        35,
        33,
        noise,
        40,
        selection,
        len(payload),
        0,
    )
    body = b"\xbb" + struct.pack("<IHHBBBBBbBBHH", *fields) + payload
    return struct.pack(">H", len(body)) + body


def channel(seed=0, receivers=3, transmitters=1):
    parts = np.random.default_rng(seed).integers(-128, 128, (30, receivers, transmitters, 2))
    return parts @ np.array([1, 1j])


def capture(ticks):
    return b"".join(packet(tick, channel()) for tick in ticks)


STEADY = capture(range(0, 1_000_000, 50_000))


@pytest.mark.parametrize("transmitters", [1, 2, 3])
@pytest.mark.parametrize("noise", [-90, -127])
def test_amplitudes_match_csiread(tmp_path, transmitters, noise):
    orders = [(0, 1, 2), (2, 0, 1), (1, 2, 0), (2, 1, 0)]
    content = b"".join(
        packet(1000 * n, channel(n, 3, transmitters), order, noise)
        for n, order in enumerate(orders)
    )
    (tmp_path / "a.dat").write_bytes(content)
    theirs = csiread.Intel(str(tmp_path / "a.dat"), 3, transmitters, if_report=False)
    theirs.read()
    expected = np.abs(theirs.get_scaled_csi()).transpose(0, 2, 3, 1).reshape(4, -1, 30)
    np.testing.assert_allclose(read(content).values, expected, rtol=1e-5)


@pytest.mark.parametrize("order", [(2, 0, 1), (2, 0)])
def test_a_change_of_antenna_order_is_not_motion(order):
    physical = channel()
    first = packet(0, physical[:, sorted(order)], sorted(order))
    values = read(first + packet(1, physical[:, list(order)], order)).values
    np.testing.assert_allclose(values[0], values[1], rtol=1e-6)


def test_the_clock_wraps():
    recording = read(capture(range(2**32 - 100_000, 2**32 + 100_001, 50_000)))
    assert recording.times.tolist() == [0, 0.05, 0.1, 0.15, 0.2]
    assert not recording.faults


@pytest.mark.parametrize("jump", [-59_000_000, -600_000, 59_000_000])
def test_stale_packets_are_left_out_and_counted(jump):
    ticks = np.arange(40) * 50_000 + 2**31
    ticks[20:23] += jump
    recording = read(capture(ticks.tolist()))
    np.testing.assert_allclose(recording.times, np.delete(np.arange(40), [20, 21, 22]) * 0.05)
    assert "3 stale packets" in recording.faults[0]


def test_two_captures_in_one_file_are_refused():
    with pytest.raises(UnreadableError, match="clock runs backwards"):
        read(STEADY + STEADY)


@pytest.mark.parametrize("tail", [STEADY[:1], STEADY[:3], STEADY[:214], bytes(500)])
def test_a_cut_file_keeps_its_whole_packets_and_says_so(tail):
    recording = read(STEADY + tail)
    np.testing.assert_array_equal(recording.values, read(STEADY).values)
    assert recording.faults == (f"it ends mid-record; the last {len(tail)} bytes were left out",)


def test_other_records_are_passed_over():
    assert len(read(b"\x00\x05\xc1abcd" + STEADY).times) == 20


def test_the_usual_antennas_win():
    recording = read(STEADY + packet(1_000_000, channel(0, 3, 2)))
    assert recording.values.shape == (20, 3, 30)
    assert "1 packets that use other antennas" in recording.faults[0]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (STEADY[:100], "no whole"),
        (b"time,amplitude\n0,1\n" * 50, "not an Intel 5300"),
        (STEADY[:1000] + STEADY[1007:], "damaged at byte"),
        (STEADY[:226] + b"\x09" + STEADY[227:], "damaged at byte 215"),
        (packet(0, 0 * channel()), "zero"),
    ],
    ids=["stub", "text", "lost bytes", "nine antennas", "silent"],
)
def test_unusable_files_say_why(content, reason):
    with pytest.raises(UnreadableError, match=reason):
        read(content)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0, len(STEADY)), st.integers(0, 300), st.binary(max_size=40))
def test_any_damage_is_refused_or_gives_a_sound_recording(start, lost, inserted):
    try:
        recording = read(STEADY[:start] + inserted + STEADY[start + lost :])
    except UnreadableError:
        return
    assert np.isfinite(recording.values).all()
    assert (np.diff(recording.times) >= 0).all()
    assert len(recording.times) == len(recording.values) <= 20
