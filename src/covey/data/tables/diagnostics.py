"""What only a simulation can say of a forecast, since it needs the clients' readings themselves."""

import math
import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np

from covey.data.samples import ClientData, Samples
from covey.data.tables.times import DAY, spelled
from covey.experiment.schema import Experiment
from covey.statistics.forecasts import as_load

MOST_COMPARED = 20
_MOST_TRACED = 4


def diagnose(
    experiment: Experiment, clients: Mapping[str, ClientData], network: Any
) -> dict[str, Any]:
    """Some clients' forecasts beside their loads, and how the clients' loads differ in spread."""
    tested = [name for name, data in clients.items() if "test" in data]
    # The server's network lacks local tensors, and a random split leaves no week whole.
    if experiment.model.local or experiment.split.kind == "random":
        tested = []
    places = np.linspace(0, len(tested) - 1, min(len(tested), _MOST_TRACED)).round().astype(int)
    traces = {tested[at]: _trace(clients[tested[at]]["test"], network) for at in places}
    loads = {
        name: data["train"].loads["actual"]
        for name, data in clients.items()
        if "train" in data and data["train"].loads is not None
    }
    return {"traces": traces, "spread": spread_tests(dict(list(loads.items())[:MOST_COMPARED]))}


def spread_tests(loads: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The p-values of Levene's and Fligner-Killeen's tests, about the median, for each pair."""
    from scipy import stats

    values = list(loads.values())
    found: dict[str, Any] = {"clients": list(loads)}
    for key, test in (("levene", stats.levene), ("fligner", stats.fligner)):
        matrix = found[key] = [[None] * len(values) for _ in values]
        for one, other in combinations(range(len(values)), 2):
            with warnings.catch_warnings(action="ignore"):  # constant loads give NaN
                p = float(test(values[one], values[other], center="median").pvalue)
            matrix[one][other] = matrix[other][one] = p if math.isfinite(p) else None
    return found


def _trace(samples: Samples, network: Any) -> dict[str, Any]:
    """The first week of the first meter."""
    assert samples.loads is not None
    time = samples.loads["time"]
    going = np.r_[True, np.diff(time) > 0] & (time < time[0] + 7 * DAY)
    rows = np.flatnonzero(np.minimum.accumulate(going))
    loads = samples.loads[rows]
    network.module.eval()
    output = network.decode(network(network.encode_inputs(samples.inputs(rows))))
    series = {
        "hours": (loads["time"] - time[0]) / 60,
        "actual": loads["actual"],
        "forecast": as_load(loads, output),
        "level": loads["level"],
    }
    rounded = {key: [float(f"{value:.6g}") for value in it] for key, it in series.items()}
    return {"start": spelled(time[0]), **rounded}
