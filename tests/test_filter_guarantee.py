"""No confirmed value is ever more than δ off, whatever the stream or the network does."""

import contextlib
import hashlib
import math
import pickle
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from covey import CoveyError, filtering
from covey.filtering import Device, Fog, device, plans
from covey.filtering.wire import MalformedError, Orders, Packet

quick = settings(max_examples=120, derandomize=True, deadline=None, database=None)
FLOATS = st.floats(allow_nan=False, allow_infinity=False)


def near(value, reading, delta):
    """In exact arithmetic."""
    if not math.isfinite(reading):
        return value is None or math.isnan(value)
    return abs(Fraction(value) - Fraction(reading)) <= Fraction(delta)


@st.composite
def streams(draw):
    """Readings `[rows, channels]` and a δ, at any scale."""
    noise = np.random.default_rng(draw(st.integers(0, 999)))
    scale = draw(st.sampled_from([1.0, 1.0, 1.0, 0.1, 5e-324, 1e-300, 1e-9, 1e15, 1e300]))
    columns = []
    for _ in range(draw(st.integers(1, 3))):
        parts = []
        for kind in draw(st.lists(st.integers(0, 6), min_size=1, max_size=5)):
            at = np.arange(draw(st.integers(1, 60)))
            shapes = [0 * at + 3, at, 9 * np.sin(at / 5), noise.normal(size=len(at)).cumsum()]
            shapes += [1e6 * (at % 17 == 0), np.where(at % 9 < 6, np.nan, at)]
            wild = st.lists(st.floats(), min_size=1, max_size=5)
            parts.append(scale * shapes[kind] if kind < 6 else draw(wild))
        columns.append(np.resize(np.concatenate(parts), 150))
    if draw(st.booleans()):
        columns[0] = np.rint(columns[0])
    delta = scale * draw(st.sampled_from([0, 0.01, 0.3, 0.5, 1, 1, 1.7, 2, 50]))
    return np.stack(columns, axis=1), delta


def waves(rows=600, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.1, (rows, 2))
    return 5 * np.sin(np.arange(rows)[:, None] / [7, 19]) + noise


def packets(own, rows):
    return [it for row in rows if (it := own.push(row))] + own.close()


@quick
@given(streams(), st.sampled_from([0, 0, 1, 7, 25]), st.sampled_from([1, 10, 100]))
def test_every_reading_is_within_delta_and_a_replay_is_the_real_thing(stream, delay, heartbeat):
    rows, delta = stream
    names = "abc"[: rows.shape[1]]
    options = {"delay": delay, "heartbeat": heartbeat}
    own, fog = Device(delta, list(names), **options), Fog()
    sent = packets(own, rows)
    lines = [line for packet in sent for line in fog.receive("d", packet)]
    assert [(it.reading, it.channel) for it in lines] == [(a, b) for a in range(150) for b in names]
    assert {it.status for it in lines} <= {"confirmed", "missing"}
    assert all(near(it.value, row, delta) for it, row in zip(lines, rows.flat, strict=True))

    result = filtering.replay({"d": rows}, delta, channels=list(names), share=0, **options)
    known = np.array([it.value for it in lines], float).reshape(rows.shape)
    np.testing.assert_array_equal(result.reconstructed["d"], known)
    assert (result.messages, result.total.heartbeats) == (own.messages, own.heartbeats)
    # PUBLISH's type, length, topic and number, and then PUBACK.
    framing = [1 + 1 + (len(it) + 14 > 127) + 2 + len("covey/up/d") + 2 + 4 for it in sent]
    assert result.total.bytes == sum(map(len, sent)) + sum(framing)


@settings(quick, max_examples=40)
@given(streams(), st.booleans(), st.booleans())
def test_the_measures_stay_finite_at_any_scale(stream, derived, deviations):
    rows, delta = stream
    aim = {"tolerance": 0.05} if derived else {"delta": delta}
    devices = {"a": np.tile(rows, (3, 1)), "b": rows[::-1]}
    summary = filtering.replay(devices, deviations=deviations, window=32, **aim).summary
    assert summary["outside_delta"] == 0
    assert np.isfinite([summary["rms_error"], summary["eigenvalue_error"]]).all()


@quick
@given(FLOATS, FLOATS, st.integers(-1, 1))
def test_the_comparison_is_exact(value, estimate, nudge):
    delta = abs(value - estimate)
    delta = math.nextafter(delta, nudge * math.inf) if nudge else delta
    if 0 <= delta < math.inf:
        assert plans.within(value, estimate, delta) == near(estimate, value, delta)
    assert not plans.within(1.0, -1e-20, 1.0) and plans.within(1.0, 1e-20, 1.0)


def test_a_value_takes_one_rounding_so_every_processor_agrees():
    checked = 0
    for packet in packets(Device(0.1, ["a", "b"]), waves(100) * 1.2345e-3 / 0.01):
        for at, plan in enumerate(sent := Packet.decode(packet).plans):
            knots = dict(zip((0, *plans.AGES), map(Fraction, plan[plans.ORIGIN :]), strict=True))
            for age in range(25):
                low, high = (
                    max(it for it in knots if it <= age),
                    min(it for it in knots if it > age),
                )
                offset = knots[low] + (knots[high] - knots[low]) * Fraction(age - low, high - low)
                found = plans.expected(sent, at, int(plan[plans.READING]) + age)
                assert found == float(Fraction(plan[plans.VALUE]) + offset)
                checked += offset != 0
    assert checked > 100


def test_the_predictors_give_the_same_bits_everywhere():
    """The digest was taken without the compiler (NUMBA_DISABLE_JIT=1), in plain IEEE doubles."""
    at = np.arange(400)
    rows = np.stack([abs(at % 40 - 20) + at * 7919 % 13 / 7, (at % 31) * (31 - at % 31) // 9], 1)
    result = filtering.replay({"a": rows, "b": rows[::-1]}, 1.3, window=32)
    assert sum(count > 0 for count in result.uses.values()) >= 4
    digest = hashlib.sha256(result.reconstructed["a"].astype("<f8").tobytes()).hexdigest()
    assert digest[:16] == "b85d04d760bdf760"


def test_the_future_changes_nothing():
    rows = waves()
    whole, part = (filtering.replay(it, 0.4).reconstructed["device"] for it in (rows, rows[:333]))
    np.testing.assert_array_equal(whole[:333], part)


def test_a_device_has_constant_memory():
    own, sizes = Device(0.3, ["a", "b"]), []
    for rows in (waves(400), waves(3000)):
        for row in rows:
            own.push(row)
        sizes.append(len(pickle.dumps(own)))
    assert sizes[1] - sizes[0] < 16  # counters that need another byte


@pytest.mark.parametrize("seed", range(40))
def test_a_bad_network_and_restarts_give_unknown_values_and_then_recovery(seed):
    chance, rows = random.Random(seed), waves(500, seed)
    rows[chance.sample(range(500), 20), 0] = np.nan
    options = {"channels": ["a", "b"], "heartbeat": 10, "delay": chance.choice([0, 0, 2])}
    own, fog = Device(0.5, **options), Fog()
    start, starts, held, lines = 0, {}, [], []
    for now, row in enumerate(rows):
        trouble = 0.1 * (now < 350)
        if chance.random() < trouble / 30:
            own, start = Device(0.5, **options), now
        if chance.random() < trouble / 15:
            earlier, fog = fog, Fog()
            fog.resume(earlier.positions())
        if chance.random() < trouble:
            own.obey(Orders(delta=chance.choice([0, 0.1, 0.5])).encode())
        sent = [own.push(row), own.heartbeat() if chance.random() < trouble else None]
        for packet in filter(None, sent + (own.close() if now == 499 else [])):
            starts.setdefault(Packet.decode(packet).session, start)
            fate = chance.random()  # lost; late; repeated
            held += [packet] * (trouble <= fate < 3 * trouble)
            lines += fog.receive("d", packet) if fate >= 2 * trouble else []
        if held and chance.random() < trouble:
            lines += fog.receive("d", held.pop(chance.randrange(len(held))))
        for _, orders in fog.orders():
            if chance.random() >= 3 * trouble:
                own.obey(orders)

    told = {}
    for it in lines:
        for reading in range(it.reading, it.reading + (it.readings or 0)):
            for name in it.channel or "ab":
                assert (it.session, reading, name) not in told
                told[it.session, reading, name] = it
        if it.status != "unknown":
            assert near(
                it.value, rows[starts[it.session] + it.reading, "ab".index(it.channel)], it.delta
            )
        assert (it.value is not None) == (it.status == "confirmed")
    last = [it for it in told.items() if it[0][0] == lines[-1].session]
    assert len(last) == 2 * (500 - start)
    assert "unknown" in {it.status for it in lines}
    assert "unknown" not in {it.status for key, it in last if start + key[1] >= 460}


def test_silence_is_provisional_then_unknown_and_a_heartbeat_confirms():
    own, fog = Device(1.0), Fog(timeout=60)
    fog.receive("d", own.push(5.0), now=0)
    assert own.push(5.5) is None
    assert [it[3:] for it in fog.current(now=1)] == [(1, 1, 5.0, 1.0, "provisional")]
    assert fog.advance(now=59) == []
    assert [it[3:] for it in fog.advance(now=61)] == [(1, None, None, None, "unknown")]
    assert fog.advance(now=62) == [] and fog.current(now=62)[0].status == "unknown"
    lines = fog.receive("d", own.heartbeat(), now=63)
    assert [it[3:] for it in lines] == [(1, 1, 5.0, 1.0, "confirmed")]


@pytest.mark.parametrize("ended", [False, True])
def test_a_late_farewell_does_not_pass_an_old_value_off_as_the_newest(ended):
    old, new, fog = Device(1.0), Device(1.0), Fog()
    fog.receive("d", old.push(5.0))
    assert old.push(5.5) is None
    for packet in [new.push(90.0), *(new.close() if ended else [])]:
        fog.receive("d", packet)
    late = fog.receive("d", old.close()[0])
    assert [it[3:] for it in late] == [(1, 1, 5.0, 1.0, "confirmed")]
    assert [it.value for it in fog.current()] == [90.0]


def test_an_interrupted_decision_is_not_confirmed(monkeypatch):
    own, fog = Device(1.0), Fog()
    fog.receive("d", own.push(5.0))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Device, "_packet", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        own.push(50.0)
    assert [it.status for it in fog.receive("d", own.close()[0])] == ["unknown"]


def test_a_new_session_starts_before_a_counter_wraps(monkeypatch):
    monkeypatch.setattr(device, "_MOST_COUNTED", 49)
    rows, fog = waves(120)[:, 0], Fog()
    lines = [it for sent in packets(Device(0.3), rows) for it in fog.receive("d", sent)]
    sessions = list(dict.fromkeys(it.session for it in lines))
    values = [it for it in lines if it.status == "confirmed"]
    assert len(sessions) > 1 and len(values) == 120
    assert all(near(it.value, row, 0.3) for it, row in zip(values, rows, strict=True))


def test_garbled_bytes_raise_one_error_and_harm_no_other_device():
    chance, own, fog = random.Random(0), Device(0.3, ["a", "é"]), Fog(tolerance=0.1, window=32)
    own.obey(Orders(report=True).encode())
    good = packets(own, waves(120))
    orders = Orders(True, True, 0.5, {"a": np.ones((6, 6))}).encode()
    refused = 0
    for count in range(4000):
        content = bytearray(chance.choice([good[0], orders, chance.choice(good)]))
        for _ in range(chance.choice([0, 1, 1, 3, 20])):
            content[chance.randrange(len(content))] = chance.choice([0, 255, chance.randrange(256)])
        content = bytes(content[: chance.choice([999, 999, chance.randrange(60)])])
        content += chance.randbytes(chance.choice([0, 0, 0, 9, 17]))
        with contextlib.suppress(MalformedError):
            assert Orders.decode(content).encode()
        try:
            fog.receive(f"d{count % 300}", content)
        except MalformedError:
            refused += 1
    assert 1000 < refused < 3500
    fog.advance(), fog.current()
    assert {it.status for sent in good for it in fog.receive("other", sent)} == {"confirmed"}


def test_the_wire_by_hand():
    header = bytes([0x10, 7, 0, 0, 0, 2, 0, 0, 0, 9, 0, 0, 0, 1, 0])
    entry = bytes([0x81, 0, 0, 0, 0, 0, 0, 0xF8, 0x3F, 0xFE, 0xFF, 1, 2, 3, 4, 8, 0xFC])
    packet = Packet.decode(header + entry)
    assert (packet.session, packet.sequence, packet.readings, packet.epoch) == (7, 2, 9, 1)
    found = [plans.expected(packet.plans, 0, 8 + age) for age in (0, 1, 4, 9, 17, 25, 900)]
    assert found == [1.5, 1.75, 2.375, 3.5, 2.0, 0.5, 0.5]
    assert packet.encode() == header + entry
    for first, wanted in ((0xA1, [1.5, 1.5, 2.5, 3.5, 0.5]), (0xC1, [1.5, 2.0, 2.0, 4.0, 1.0])):
        packet = Packet.decode(content := header + bytes([first]) + entry[1:])
        assert [plans.expected(packet.plans, 0, 8 + age) for age in (0, 1, 4, 9, 25)] == wanted
        assert packet.encode() == content


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: Device(-1), "delta is -1"),
        (lambda: Device(float("nan")), "delta is nan"),
        (lambda: Device([1, 2]), "2 deltas for 1"),
        (lambda: Device(1, ["a", "a"]), "twice"),
        (lambda: Device(1, predictors=["hodl"]), "Did you mean 'hold'"),
        (lambda: Device(1, delay=26), "from 0 to 25"),
        (lambda: Device().push(1), "no delta"),
        (lambda: Device(1).push([1, 2]), "2 values, not 1"),
        (lambda: Device(1).push("high"), "must be numbers"),
        (lambda: Fog(1, tolerance=0.1), "not both"),
        (lambda: filtering.replay([1, 2]), "Give delta"),
        (lambda: filtering.replay([], 1), "shape"),
        (lambda: filtering.replay({}, 1), "one or more devices"),
        (lambda: filtering.replay({"a": [1], "b": [[1, 2]]}, 1), "2 channels, not 1"),
    ],
)
def test_bad_arguments(make, words):
    with pytest.raises(CoveyError, match=words):
        make()
