"""What is done with runs and streams, through the Python API."""

from functools import partial

import numpy as np

import covey
from covey import filtering
from timings import Case, Work, inputs


def report(rounds: int, clients: int) -> Work:
    data = inputs.clients(clients, 8)
    result = inputs.run({"rounds": rounds}, data, validation=inputs.clients(1), test=data)
    return partial(covey.report, result)


def comparison(times: int) -> Work:
    data = inputs.clients(2, 8)
    runs = [inputs.run({"seed": seed}, data, validation=data) for seed in range(2 * times)]
    return partial(covey.report, runs, "comparison.html")


def sweep(times: int) -> Work:
    """It includes starting the workers, each of which imports torch."""
    data, settings = inputs.clients(10), {"rounds": 5, "device": "cpu", "model": inputs.DENSE}
    grid = {"strategy.name": ["fedavg", "fedprox"]}
    return lambda: covey.sweep(
        settings, grid=grid, seeds=2 * times, data=data, test=data, out=inputs.new_folder()
    )


def export(times: int) -> Work:
    model = inputs.DENSE | {"hidden": [300, 270 * times]}
    result = inputs.run({"rounds": 1, "model": model}, inputs.clients(1, 4))
    return lambda: covey.export(result, inputs.new_folder())


def predict_rows(exported: bool, times: int) -> Work:
    result = inputs.run({"rounds": 1}, inputs.clients(1))
    rows = np.random.default_rng(0).standard_normal((10_000 * times, 64), np.float32)
    return partial((covey.export(result, "bundle") if exported else result).predict, rows)


def predict_captures(times: int) -> Work:
    return partial(covey.predict, inputs.bundle(), inputs.capture_files(times))


def watch(times: int) -> Work:
    bundle, parts = inputs.bundle(), [path.read_bytes() for path in inputs.capture_files(1)[:6]]
    return lambda: list(covey.watch(bundle, parts * times))


def filter_arrays(times: int) -> Work:
    return partial(filtering.replay, inputs.streams(100_000 * times), delta=2)


def filter_table(report: bool, times: int) -> Work:
    options = {"value": "value", "device": "device", "delta": 2, "report": report}
    path = inputs.write_streams(50_000 * times)
    return lambda: filtering.replay_files(path, out=inputs.new_folder(), **options)


CASES = [
    Case("report of rounds", "20 rounds", lambda times: report(20 * times, 2)),
    Case("report of clients", "100 clients", lambda times: report(2, 100 * times)),
    Case("report of runs", "2 runs", comparison),
    Case("sweep", "4 runs of 5 rounds", sweep, warm=False),
    Case("export", "100,000 parameters", export),
    Case("predict rows, run", "10,000 rows", partial(predict_rows, False)),
    Case("predict rows, bundle", "10,000 rows", partial(predict_rows, True)),
    Case("predict captures", "72 of 13 s", predict_captures),
    Case("watch", "78 s of CSI", watch),
    Case("filter arrays", "100,000 readings", filter_arrays),
    Case("filter table", "50,000 rows", partial(filter_table, False)),
    Case("filter table, with report", "50,000 rows", partial(filter_table, True)),
]
