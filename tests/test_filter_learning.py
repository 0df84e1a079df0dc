"""The predictors, and the fog's averaging, tolerance and alerts."""

import math
import pickle

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.signal import lfilter

from covey import CoveyError, filtering, limits
from covey.filtering import Device, Fog, baselines, predictors, regression, tolerance
from covey.filtering.averaging import Averaging
from covey.filtering.comparing import energy_efficiency
from covey.filtering.detector import Detector
from covey.filtering.traffic import Traffic
from covey.filtering.wire import Orders, Packet, pack_models

NOISE = np.random.default_rng(0).normal(size=(4000, 6))
WAVE = 10 * np.sin(np.arange(4000) / 8) + 0.05 * NOISE[:, 0]
TOGETHER = WAVE[:, None] * np.arange(1, 7) / 3 + 0.3 * NOISE


def held(values, delta):
    """The plain scheme, written independently."""
    last, count = math.inf, 0
    for value in values:
        if abs(value - last) > delta:
            last, count = value, count + 1
    return count


def federate(server, devices, rows):
    """Devices in step over a perfect network; each has a column of the rows."""
    lines = []
    for row in rows:
        for to, orders in server.orders():
            for name in {to} & devices.keys() if to else devices:
                devices[name].obey(orders)
        for (name, own), value in zip(devices.items(), row, strict=True):
            lines += server.receive(name, packet) if (packet := own.push(value)) else []
        server.advance()
    return lines


def test_hold_is_the_plain_scheme():
    values = np.rint(NOISE[:, 1].cumsum())
    assert filtering.replay(values, 2, predictors=["hold"]).messages == held(values, 2)


@pytest.mark.parametrize("name", ["trend", "lms-medium", "lms-fast", "regression"])
def test_each_predictor_beats_hold_on_a_wave(name):
    assert filtering.replay(WAVE, 1, predictors=[name]).messages < 0.7 * held(WAVE, 1)


def test_the_choice_is_near_the_best_and_falls_back_on_hold():
    alone = [filtering.replay(WAVE, 1, predictors=[it]).messages for it in predictors.NAMES]
    assert filtering.replay(WAVE, 1).messages < 1.15 * min(alone)
    steps = np.repeat(10 * NOISE[:100, 1], 40)
    assert filtering.replay(steps, 1).messages == held(steps, 1)


def test_a_random_walk_costs_little_more_than_hold():
    walk = np.random.default_rng(1).normal(size=50_000).cumsum()
    assert filtering.replay(walk, 2).messages <= held(walk, 2) + 40


@pytest.mark.parametrize(("delta", "grid"), [(2, 0), (1.6, 0.5)])
def test_plans_for_whole_numbers_lie_where_delta_holds_most_of_them(delta, grid):
    counts = np.rint(3 * WAVE / 4 + 0.6 * NOISE[:, 1])
    whole, shifted = filtering.replay(counts, delta), filtering.replay(counts + 0.25, delta)
    assert whole.messages < 0.9 * shifted.messages
    between = whole.reconstructed["device"][~whole.sent["device"]]
    assert np.mean(between % 1 == grid) > 0.97 and whole.errors["outside_delta"] == 0


def test_a_lesson_counts_for_less_the_wider_it_was_missed():
    state, sums, solved = np.zeros(1, predictors.STATE), np.zeros((6, 12)), np.zeros((6, 6))
    state["inverse"], state["features"][0, 0, 0], state["filled"][0, [1, 3]] = 1, 2, (4, 7)
    solved[[0, 2], 0] = 1.5, 2.5
    regression.add_lesson(state, sums, solved, np.empty(12), 0)
    # It foretold 3 and 5, so the weight is 1/(1 + 1² + 2²).
    np.testing.assert_allclose(sums[0, [0, 6, 8]], np.array([4, 8, 14]) / 6)


def test_one_channel_foretells_another():
    walk = NOISE[:, 2].cumsum()
    both = filtering.replay(np.stack([walk[1:], walk[:-1]], 1), 1).sent["device"].sum(axis=0)
    assert both[1] < 0.8 * both[0]


def test_a_delay_saves_messages():
    walk = NOISE[:, 2].cumsum()
    assert filtering.replay(walk, 1, delay=2).messages < 0.65 * filtering.replay(walk, 1).messages


def test_an_lms_step_by_hand():
    state = np.zeros(1, predictors.STATE)
    state["inverse"], state["features"][0, 0, :2], state["filled"][0, 1] = 0.5, (1, 2), 12
    predictors.adapt(state[0], 0)
    # The error is 12/2, and the step is its share of 1/(1² + 2² + 1).
    found = state["weights"][0, predictors.LMS :, :2, 0]
    np.testing.assert_allclose(found, [[0.01, 0.02], [0.05, 0.1], [0.25, 0.5]])


def test_the_regression_agrees_with_numpy():
    x, y = NOISE[:60].reshape(30, 12), NOISE[60:120].reshape(30, 12)
    solved = np.zeros((12, 12))
    regression.solve(np.zeros(2, predictors.STATE), np.hstack([np.triu(x.T @ x), x.T @ y]), solved)
    wanted = np.linalg.solve(x.T @ x + 8 * np.eye(12), x.T @ y)
    np.testing.assert_allclose(solved.T, wanted, atol=1e-7)


def test_averaging_by_hand():
    averaging = Averaging(0.25, seed=0)
    for weight, lessons in ((1.0, 10), (5.0, 30), (60.0, 0)):
        averaging.add(["a"], pack_models(np.full((1, 6, 6), weight), np.array([lessons])))
    assert averaging.average() and (averaging.models["a"] == 4).all()
    names = list("abcdefgh")
    rounds = [averaging.choose(names) for _ in range(30)]
    assert {len(it) for it in rounds} == {2} and {a for it in rounds for a in it} == set(names)


def test_a_new_device_starts_from_the_averaged_model():
    server = Fog(1.0, window=32, share=0.5)
    federate(server, {name: Device() for name in "ab"}, np.stack([WAVE, -WAVE], 1)[:1100])
    server.repeat_orders()
    taught, untaught = Device(), Device(1.0)
    taught.obey(dict(server.orders())[None])
    for value in WAVE[2000:2100]:
        taught.push(value), untaught.push(value)
    assert taught.messages < 0.8 * untaught.messages


def test_the_fog_can_lower_a_devices_delta_but_not_raise_it():
    own = Device([1, 5], ["a", "b"])
    own.obey(Orders(delta=3).encode())
    assert Packet.decode(own.push([0, 0])).deltas.tolist() == [1, 3]


def test_delta_is_the_papers_equation_11_and_inverts_the_bound():
    error, mean, n, m = 0.7, 5.0, 50, 400
    root = math.sqrt(3 * mean * n + 3 * error * math.sqrt(m * m + m * n))
    delta = (root - math.sqrt(3 * mean * n)) / math.sqrt(m + n)
    assert tolerance.delta_for(error, mean, n, m) == pytest.approx(delta)
    assert tolerance.bound(delta, mean, n, m) == pytest.approx(error)


def test_eigenvalue_error_by_hand():
    # The eigenvalues are 9/2 and 16/2, and then 9/2 and 25/2.
    found = tolerance.eigenvalue_error(np.diag([3.0, 4.0]), np.diag([3.0, 5.0]))
    assert found == pytest.approx(9 / math.hypot(9, 16))


@pytest.mark.parametrize("asked", [0.002, 0.02, 0.2])
def test_a_tolerance_is_kept(asked):
    truth = TOGETHER + NOISE.cumsum(axis=0) / 5
    result = filtering.replay(dict(enumerate(truth.T)), tolerance=asked)
    known = np.stack(list(result.reconstructed.values()), 1)
    true, found = (np.linalg.eigvalsh(it.T @ it / len(it)) for it in (truth, known))
    achieved = np.sqrt(np.mean((true - found) ** 2) / np.mean(true**2))
    assert result.eigenvalue_error == pytest.approx(achieved, rel=1e-3)
    assert max(achieved, *result.window_errors) <= asked
    assert result.errors["outside_delta"] == 0 and result.messages < 0.9 * result.samples


def test_a_live_fog_lowers_delta_and_calls_for_models_when_the_bound_is_exceeded():
    server, devices = Fog(tolerance=0.05, window=64), {it: Device(heartbeat=8) for it in "abc"}
    rows = TOGETHER[:900, :3] * np.where(np.arange(900) < 500, 1, 0.02)[:, None]
    lines = federate(server, devices, rows[:500])
    loud, exceeded, called = server.budget.delta, server.budget.exceeded, set()
    for at in range(500, 900):
        lines += federate(server, devices, rows[at : at + 1])
        if server.budget.exceeded > exceeded and not called:
            orders = server.orders()
            called = {to for to, it in orders if Orders.decode(it).report}
            server.repeat_orders()
    assert called == set("abc") and 0 < server.budget.delta < loud / 5
    assert all(abs(it.value - rows[it.reading, "abc".index(it.device)]) <= it.delta for it in lines)


def test_the_detector_finds_a_stream_that_leaves_the_others():
    rows = TOGETHER.copy()
    rows[3000:3005, 2] *= -1  # within its usual range
    alarms = list(Detector().feed(rows))
    assert [it.column for it in alarms if 3000 <= it.row < 3005] == [2] * 5
    assert len(alarms) < 0.03 * len(rows)
    piecewise = Detector()
    again = [it.row for part in np.array_split(rows, 37) for it in piecewise.feed(part)]
    assert again == [it.row for it in alarms]

    exact, coarse = (filtering.replay(rows, it).agreement for it in (0, 3))
    assert (exact["agreement"], exact["f1"], exact["full"]) == (1, 1, len(alarms))
    assert coarse["f1"] < 0.9


def test_a_live_fog_names_the_stream_of_an_alert_though_a_device_is_dead():
    server, devices = Fog(0.3, window=32), {it: Device(heartbeat=8) for it in "abcdef"}
    server.receive("dead", Device(1).push(0))
    rows = TOGETHER[:500].copy()
    rows[400, 3] += 20
    federate(server, devices, rows)
    worst = max(server.alerts(), key=lambda it: it.score)
    assert (worst.device, worst.channel, worst.reading) == ("d", "value", 400)


def test_the_fogs_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(limits, "DEVICES", 3)
    server, sizes = Fog(), []
    for _ in range(6):
        for session in range(10):
            own = Device(1, heartbeat=4096)
            for value in [0.0] * 40 + [9.0]:
                if packet := own.push(value):
                    server.receive("abc"[session % 3], packet)
        server.advance(), server.alerts()
        sizes.append(len(pickle.dumps(server)))
    assert max(sizes) < 60_000 and len(server.positions()) == 12
    with pytest.raises(CoveyError, match="already follows 3"):
        server.receive("d", packet)
    server.lose("a")
    server.receive("d", packet)
    assert {it[0] for it in server.positions()} == set("bcd")


def test_the_baselines():
    ramp = np.arange(20.0)
    assert baselines.arima(ramp, 0.5, np.array([1.0, 0, 0])).tolist() == [1, 1] + [0] * 18
    assert baselines.arima(WAVE, 1.0, np.zeros(3)).sum() == held(WAVE, 1)
    assert baselines.combined_lms(WAVE, 0.3).sum() < 0.8 * held(WAVE, 0.3)
    assert energy_efficiency([Traffic(100, packets=10), Traffic(60, packets=20)]) == [10, 13]
    changes = [0.0, 0.0]
    for shock in NOISE[1:301, 3] + 0.7 * NOISE[:300, 3]:
        changes.append(1.2 * changes[-1] - 0.6 * changes[-2] + shock)

    def surprises(model):
        return np.convolve(changes[1:300], [1, -model[0], -model[1]], "valid")

    np.testing.assert_allclose(baselines.fit_arima(np.cumsum(changes)), [1.2, -0.6, 0.7], atol=0.2)
    exact = least_squares(lambda it: lfilter([1], [1, it[2]], surprises(it)), np.zeros(3)).x
    np.testing.assert_allclose(baselines.fit_arima(np.cumsum(changes)), exact, atol=0.02)
