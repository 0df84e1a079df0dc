"""Run recorded streams through both sides, a block of readings at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from covey.errors import CoveyError
from covey.filtering import settings, wire
from covey.filtering.averaging import Averaging, is_due
from covey.filtering.filters import Filter
from covey.filtering.outcomes import Replay, Review, Setup
from covey.filtering.plans import WIDTH, follow
from covey.filtering.predictors import NAMES
from covey.filtering.settings import HEARTBEAT, SHARE, TOPIC, WINDOW, Delta
from covey.filtering.tolerance import Budget, window_end
from covey.filtering.traffic import Traffic, down_topic, framed


def replay(
    streams: Mapping[str, ArrayLike] | ArrayLike,
    delta: Delta | None = None,
    *,
    tolerance: float | None = None,
    deviations: bool = False,
    channels: Sequence[str] | None = None,
    predictors: Sequence[str] = NAMES,
    heartbeat: int = HEARTBEAT,
    delay: int = 0,
    window: int = WINDOW,
    share: float = SHARE,
    seed: int = 0,
) -> Replay:
    """What a fog would know of these readings, and what it would cost to tell it.

    Args:
        streams: Each device's readings, `[readings]` or `[readings, channels]`; or one device's.
        delta: The largest error, for all channels or for each.
        tolerance: In place of `delta`: the relative eigenvalue error to keep within.
        deviations: Measure each stream in its own standard deviations, over the whole recording.

    The others are as for `Device` and `Fog`.

    >>> result = replay([20.0, 20.3, 19.6, 23.0], delta=0.5)
    >>> result.messages, result.reconstructed["device"].tolist()
    (2, [20.0, 20.0, 20.0, 23.0])
    """
    given = _arrays(streams)
    count = next(iter(given.values()))[0].size
    names = tuple(channels or (["value"] if count == 1 else map(str, range(1, count + 1))))
    settings.check_device(names, predictors, heartbeat, delay)
    settings.check_fog(delta, tolerance, window, share)
    settings.whole("seed", seed, 0, 2**63 - 1)
    if delta is None and tolerance is None:
        raise CoveyError("Give delta, the largest error; or tolerance, to derive it from.")
    for name, values in given.items():
        if values[0].size != len(names):
            raise CoveyError(f"{name} has {values[0].size} channels, not {len(names)}.")
    fixed = None if delta is None else tuple(settings.deltas(delta, len(names)).tolist())
    options = tuple(predictors), heartbeat, delay, window, share, seed
    return run(given, Setup(names, fixed, tolerance, deviations, *options))


def run(
    streams: Mapping[str, np.ndarray], setup: Setup, units: Mapping[str, np.ndarray] | None = None
) -> Replay:
    """Replay checked streams, all in step from their first readings."""
    units = units or {name: _units(values, setup) for name, values in streams.items()}
    links = {name: _Link.of(values, units[name], setup) for name, values in streams.items()}
    budget, averaging = Budget(None, setup.tolerance), Averaging(setup.share, setup.seed)
    active, reviews, start, control = dict(links), [], 0, 0
    delta, announce, changes = budget.delta, True, []
    while active:
        if announce:
            orders = wire.Orders(delta=delta, models=averaging.models).encode()
            control += len(active) * framed(len(orders), down_topic(TOPIC, None))
            _announce(list(active.values()), wire.Orders.decode(orders), setup)
        end = window_end(start, setup.window)
        while delta is None and not (end % setup.window == 0 and is_due(end // setup.window)):
            end = window_end(end, setup.window)
        for link in active.values():
            link.advance(start, end, setup.delay)
        over = False
        if delta is not None:
            over = budget.review(*_window(list(active.values()), start, end))
            reviews.append(Review(start, end, delta, budget.bound))
        active = {name: link for name, link in active.items() if len(link.truth) > end}
        if over or is_due(end // setup.window):
            for name in averaging.choose(list(active), everyone=over):
                models = wire.pack_models(*active[name].filter.model())
                averaging.add(setup.channels, models)
                control += framed(1, down_topic(TOPIC, name)) + 1 + models.nbytes
        changes += [end] * (budget.delta != delta)
        announce = averaging.average() or budget.delta != delta
        start, delta = end, budget.delta
    traffic = {
        name: Traffic.of(
            name,
            setup.channels,
            link.kinds,
            setup.heartbeat,
            [it for it in changes if it < len(link.truth)],
        )
        for name, link in links.items()
    }
    uses = sum(link.filter.state["uses"].sum(axis=0) for link in links.values())
    return Replay(
        setup,
        dict(streams),
        {name: link.known.reshape(streams[name].shape) for name, link in links.items()},
        {name: link.kinds.reshape(streams[name].shape) > 0 for name, link in links.items()},
        dict(units),
        traffic,
        control,
        dict(zip(NAMES, np.asarray(uses).tolist(), strict=True)),
        reviews,
    )


@dataclass(slots=True)
class _Link:
    """One device, and the fog's side of it. Only plans pass from the first to the second."""

    truth: np.ndarray
    units: np.ndarray
    filter: Filter
    plans: np.ndarray
    known: np.ndarray
    kinds: np.ndarray

    @staticmethod
    def of(values: np.ndarray, units: np.ndarray, setup: Setup) -> "_Link":
        truth = values.reshape(len(values), -1)
        own = Filter(len(units), setup.predictors, setup.delay)
        if setup.delta:
            own.set_delta(in_units(np.array(setup.delta), units))
        plans, kinds = np.zeros((len(units), WIDTH)), np.zeros(truth.shape, np.uint8)
        return _Link(truth, units, own, plans, np.empty(truth.shape), kinds)

    def advance(self, start: int, end: int, delay: int) -> None:
        end = min(end, len(self.truth))
        rows = self.truth[self.filter.fed : end + delay]
        if short := end + delay - self.filter.fed - len(rows):  # as `Device.close` does
            rows = np.concatenate([rows, self.truth[[-1] * short]])
        sent = self.filter.feed(rows)
        follow(self.plans, sent, start, self.known[start:end], self.kinds[start:end])


def _announce(links: Sequence[_Link], orders: wire.Orders, setup: Setup) -> None:
    for link in links:
        if orders.delta is not None:
            link.filter.set_delta(in_units(orders.delta, link.units))
        for name, weights in orders.models.items():
            link.filter.adopt(setup.channels.index(name), weights)


def _window(links: Sequence[_Link], start: int, end: int) -> tuple[np.ndarray, np.ndarray]:
    values = np.full((end - start, len(links), len(links[0].units)), np.nan)
    kinds = np.zeros(values.shape, np.uint8)
    for at, link in enumerate(links):
        own = link.known[start:end]
        values[: len(own), at], kinds[: len(own), at] = own / link.units, link.kinds[start:end]
    return values.reshape(end - start, -1), kinds.reshape(end - start, -1)


def in_units(delta: np.ndarray | float, units: np.ndarray) -> np.ndarray:
    """Each channel's δ in its readings' units, short of infinity."""
    with np.errstate(over="ignore"):
        return np.minimum(delta * units, np.finfo(float).max)


def _units(values: np.ndarray, setup: Setup) -> np.ndarray:
    return spread(values) if setup.deviations else np.ones(len(setup.channels))


def spread(values: np.ndarray) -> np.ndarray:
    """Each channel's standard deviation, or 1 for a channel that has none."""
    columns = np.ascontiguousarray(values.reshape(len(values), -1).T)
    found = np.ones(len(columns))
    for at, column in enumerate(columns):
        column = column[~np.isnan(column)]
        if len(column) and (low := column.min()) < (high := column.max()):
            scale = 2.0 ** min(math.frexp(max(-low, high))[1], 1023)  # so that squares stay finite
            found[at] = (column / scale).std() * scale or 1.0
    return found


def _arrays(streams: Mapping[str, ArrayLike] | ArrayLike) -> dict[str, np.ndarray]:
    named = streams if isinstance(streams, Mapping) else {"device": streams}
    found = {str(name): settings.readings(it, f"{name}'s readings") for name, it in named.items()}
    for name, values in found.items():
        if values.ndim > 2 or not values.size:
            raise CoveyError(f"{name} has shape {values.shape}, not [readings, channels].")
    if len(found) < max(len(named), 1):
        raise CoveyError("There must be one or more devices, each with a name of its own.")
    return found
