"""Each signal step, from one recording to its windows."""

from functools import partial

import numpy as np

import covey
from covey.data.windows import cut_windows
from covey.experiment.signal_settings import FOR_WEARABLES, Signal
from timings import Case, Work, inputs

_WIFI = {"features": "amplitude", "window": 9.0, "step": 1.5}
_WORN = FOR_WEARABLES | {"step": 1.28}
_OF_WIFI = {
    "windows": {},
    "bands": {"bands": 10},
    "rolling mean": {"rolling_mean": 0.5},
    "emd": {"emd_modes": 1},
    "wavelet": {"wavelet": "db4"},
    **{name: {"features": name} for name in ("motion", "burst", "statistics", "differences")},
}
_OF_WORN = {"fft": {"features": "fft"}, "gravity": {"gravity": True}}
_OF_WORN["orientation"] = {"orientation": True}


def step(settings: dict, seconds: int, shape: tuple[int, ...], times: int) -> Work:
    """Each includes putting the readings on an even clock and cutting them."""
    signal, random = Signal(**settings), np.random.default_rng(0)
    count = round(times * seconds * signal.rate)
    clock = (np.arange(count) + random.uniform(0, 0.5, count)) / signal.rate
    values = random.normal(10, 1, (count, *shape)).astype(np.float32)
    return partial(cut_windows, covey.Recording(clock, values), signal)


def discriminants(times: int) -> Work:
    """They are fitted through the fleet, so this is a whole run of one round."""
    signal = {"features": "statistics", "lda": "statistics"}
    settings = {"rounds": 1, "model.name": "dense", "signal": signal}
    data = inputs.captures(times)
    return lambda: covey.run("csi-activity", data=data, set=settings, out=inputs.new_folder())


CASES = [
    *(
        Case(f"signal {name}", "60 s of 90 channels", partial(step, _WIFI | own, 60, (3, 30)))
        for name, own in _OF_WIFI.items()
    ),
    *(
        Case(f"signal {name}", "600 s of 6 channels", partial(step, _WORN | own, 600, (6,)))
        for name, own in _OF_WORN.items()
    ),
    Case("signal lda, a whole run", "72 captures", discriminants),
]
