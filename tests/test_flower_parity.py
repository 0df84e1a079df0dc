"""The strategies that Flower also has, against its numbers. Nothing of Flower is started."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower
from rounds import model, play, strategy

RANDOM = np.random.default_rng(0)
START, SAMPLES = RANDOM.normal(size=5), [3, 9, 4, 1, 7, 7, 2]
CHANGES = RANDOM.normal(0.01, 0.03, size=(4, len(SAMPLES), 5))
ADAPTIVE = {"eta": 0.01, "tau": 1e-3}


class Reply:
    """As much of a Flower message as aggregation reads."""

    def __init__(self, weights, samples):
        metrics = MetricRecord({"num-examples": samples})
        self.content = RecordDict(
            {"arrays": ArrayRecord({"w": Array(weights)}), "metrics": metrics}
        )

    def has_error(self):
        return False


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (strategy("fedavg"), flower.FedAvg()),
        (strategy("fedavgm"), flower.FedAvgM(server_momentum=0.7)),
        (strategy("fedadam"), flower.FedAdam(**ADAPTIVE)),
        (strategy("fedyogi"), flower.FedYogi(**ADAPTIVE)),
        (strategy("fedadagrad", server_lr=0.01, beta1=0), flower.FedAdagrad(**ADAPTIVE)),
        (strategy("median"), flower.FedMedian()),
        (strategy("trimmed-mean"), flower.FedTrimmedAvg(beta=0.2)),
        (strategy("krum"), flower.Krum(num_malicious_nodes=2)),
    ],
    ids=lambda it: type(it).__name__,
)
def test_four_rounds(ours, theirs):
    history = play(ours, model(w=START), *({"w": change} for change in CHANGES), samples=SAMPLES)
    weights = START
    for number, (change, (tensors, _)) in enumerate(zip(CHANGES, history, strict=True), start=1):
        is_momentum = isinstance(theirs, flower.FedAvgM)
        theirs.current_arrays = (
            ArrayRecord({"w": Array(weights)}) if is_momentum else {"w": weights}
        )
        if isinstance(theirs, flower.FedAdam):  # undo its bias correction, which the paper lacks
            theirs.eta = 0.01 * (1 - 0.9 ** (number + 1)) / (1 - 0.99 ** (number + 1)) ** 0.5
        replies = [Reply(weights + own, count) for own, count in zip(change, SAMPLES, strict=True)]
        weights = theirs.aggregate_train(number, replies)[0]["w"].numpy()
        np.testing.assert_allclose(tensors["w"], weights, rtol=1e-9)
