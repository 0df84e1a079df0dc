"""Put sensors with their own clocks and rates on one clock."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from covey.data.recording import Recording
from covey.errors import UnreadableError
from covey.experiment.signal_settings import Signal
from covey.signal.resample import sample, stretches

_MISSED = 2.5  # periods: a slow sensor's silence is a gap once it has missed two readings
_OTHER_UNIT = 500  # times as long: milliseconds that were read as seconds give about 1,000


def fuse(streams: Mapping[str, Recording], signal: Signal) -> Recording:
    """All the channels side by side, for as long as every sensor runs and none has a gap.

    The clock has every sensor's times, so that the signal steps in effect interpolate only once.
    It counts from the first sensor's first reading.
    """
    zero = next(iter(streams.values())).times[0]
    own = [replace(it, times=_spread(it.times - zero, signal.max_gap)) for it in streams.values()]
    periods = [_period(it.times, signal.max_gap) for it in own]
    _check_units(list(streams), own, periods, signal.max_gap)
    clock = np.unique(np.concatenate([it.times for it in own]))
    limits = [max(signal.max_gap, _MISSED * period) for period in periods]
    for it, limit in zip(own, limits, strict=True):
        clock = clock[_covered(it.times, clock, limit)]
    if len(clock) < 2:
        spans = (
            f"{k} {it.times[0]:g} to {it.times[-1]:g} s" for k, it in zip(streams, own, strict=True)
        )
        raise UnreadableError(
            f"its sensors never run at the same time ({', '.join(spans)}); if each clock has its "
            "own zero, set data.align or the sensor's offset"
        )
    columns = [
        sample(it.times, _smoothed(it, period * signal.rate, limit), clock)
        for it, period, limit in zip(own, periods, limits, strict=True)
    ]
    fastest = own[int(np.argmin(periods))].times
    return Recording(
        clock - clock[0],
        np.concatenate(columns, axis=1),
        tuple(fault for it in own for fault in it.faults),
        start=float(clock[0]),
        labels=_labels([it for it in own if it.labels is not None], clock),
        own_times=fastest[(clock[0] <= fastest) & (fastest <= clock[-1])],
    )


def end_to_end(parts: Sequence[Recording], pause: float) -> Recording:
    """Recordings one after the other, with a break between each two."""
    labels = [it.labels for it in parts if it.labels is not None]
    starts = np.cumsum([0.0] + [it.times[-1] + pause for it in parts[:-1]])
    return Recording(
        np.concatenate([it.times + start for it, start in zip(parts, starts, strict=True)]),
        np.concatenate([it.values for it in parts]),
        tuple(fault for it in parts for fault in it.faults),
        labels=np.concatenate(labels) if labels else None,
        breaks=tuple(np.cumsum([len(it.times) for it in parts[:-1]]).tolist()),
    )


def _period(times: np.ndarray, max_gap: float) -> float:
    """The median step; or the mean between gaps, where bursts make the median far too short."""
    median = np.median(steps := np.diff(times))
    mean = steps[steps <= max(max_gap, _MISSED * median)].mean()
    return float(mean if mean > 1.5 * median else median)


def _check_units(
    names: Sequence[str], sensors: Sequence[Recording], periods: Sequence[float], max_gap: float
) -> None:
    if min(periods) > max_gap:
        raise UnreadableError(
            f"its readings are {min(periods):g} s apart, which is over signal.max_gap "
            f"({max_gap:g} s); raise that or, if its times are not seconds, set data.time_unit"
        )
    lasts = [len(it.times) * period for it, period in zip(sensors, periods, strict=True)]
    fastest = int(np.argmin(periods))
    for name, period, seconds in zip(names, periods, lasts, strict=True):
        if period > max_gap and seconds > _OTHER_UNIT * lasts[fastest]:
            raise UnreadableError(
                f"{name} lasts {seconds:g} s and {names[fastest]} only {lasts[fastest]:g} s; if "
                "their times have different units, give each sensor its own time_unit"
            )


def _spread(times: np.ndarray, max_gap: float) -> np.ndarray:
    """Share the time up to the next stamp among readings whose rounded stamps are the same.

    >>> _spread(np.array([0.0, 0.0, 1.0, 1.0, 9.0]), max_gap=2).tolist()
    [0.0, 0.5, 1.0, 1.5, 9.0]
    """
    stamps, first, counts = np.unique(times, return_index=True, return_counts=True)
    if len(stamps) == len(times):
        return times
    steps = np.diff(stamps, append=np.inf)
    usual = float(np.quantile(steps[:-1] / counts[:-1], 0.5, method="lower"))
    # Stamps in whole seconds are further apart than a gap, and yet nothing is missing.
    unbroken = steps <= np.maximum(max_gap, 1.5 * usual * counts)
    period = np.where(unbroken, steps / counts, usual)
    place = np.arange(len(times)) - np.repeat(first, counts)
    return np.asarray(times + place * np.repeat(period, counts))


def _around(times: np.ndarray, clock: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each tick, the readings at or before it and at or after it."""
    return np.searchsorted(times, clock, "right") - 1, np.searchsorted(times, clock, "left")


def _covered(times: np.ndarray, clock: np.ndarray, limit: float) -> np.ndarray:
    before, after = _around(times, clock)
    inside = (before >= 0) & (after < len(times))
    return np.asarray(inside & (times[np.minimum(after, len(times) - 1)] - times[before] <= limit))


def _smoothed(sensor: Recording, ticks: float, limit: float) -> np.ndarray:
    """Average a sensor that is much faster than the signal's rate, or its hum would fold down."""
    if (size := int(1 / ticks + 0.1)) < 2:
        return sensor.values
    from scipy.ndimage import convolve1d

    # A plain mean of an even number of readings has no middle one, and would lag by half of one.
    weights = np.convolve(np.full(size, 1 / size), [1.0] if size % 2 else [0.5, 0.5])
    parts = stretches(sensor.times, limit)
    return np.concatenate([convolve1d(sensor.values[it], weights, axis=0) for it in parts])


def _labels(labelled: Sequence[Recording], clock: np.ndarray) -> np.ndarray | None:
    """A tick has a label only if the readings around it, of every sensor with labels, agree."""
    labelled = [it for it in labelled if np.any(it.labels != "")] or labelled
    votes = [
        it.labels[rows]
        for it in labelled
        for rows in _around(it.times, clock)
        if it.labels is not None
    ]
    if not votes:
        return None
    return np.where(np.all([vote == votes[0] for vote in votes], axis=0), votes[0], "")
