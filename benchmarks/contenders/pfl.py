"""pfl-research as its guide to fast simulations has it: several processes share each cohort.

pfl averages parameters only, so BatchNorm's running statistics stay in each process. They do not
affect training, and the work saved is negligible.
"""

import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from workloads import LEARNING_RATE, MOMENTUM, Workload

from . import CORES, Outcome
from .loop import batches


class Classifier(nn.Module):
    """A model with the two methods that pfl asks for."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def loss(self, x: Tensor, y: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self.model(x), y)

    def metrics(self, x: Tensor, y: Tensor) -> dict[str, float]:
        # pfl evaluates in the first round whatever the frequency, so give it nothing to compute.
        return {}


class Shuffled(Dataset):
    """pfl's own Dataset serves the same batches in the same order every epoch."""

    def iter(self, batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return batches(*self.raw_data, batch_size)


class Clock(TrainingProcessCallback):
    def __init__(self) -> None:
        self.ticks: list[float] = []

    def on_train_begin(self, *, model: PyTorchModel) -> Metrics:
        self.ticks.append(time.perf_counter())
        return Metrics()

    def after_central_iteration(
        self, aggregate_metrics: Metrics, model: PyTorchModel, *, central_iteration: int
    ) -> tuple[bool, Metrics]:
        self.ticks.append(time.perf_counter())
        return False, Metrics()


def simulate(workload: Workload, rounds: int) -> Outcome:
    """One process's part in the run."""
    # More than one thread only where there are more cores than clients to fill them.
    torch.set_num_threads(max(1, CORES // len(workload.sizes)))
    sizes = dict(enumerate(workload.sizes))
    datasets = {client: Shuffled(workload.data(client)) for client in sizes}
    federation = FederatedDataset(
        datasets.__getitem__,
        get_user_sampler("minimize_reuse", list(sizes)),
        user_id_to_weight=sizes,  # pfl balances its processes by these.
    )
    model, clock = workload.model(), Clock()
    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=len(sizes),
            val_cohort_size=None,
        ),
        SimulatedBackend(federation, federation, postprocessors=[WeightByDatapoints()]),
        PyTorchModel(
            Classifier(model),
            local_optimizer_create=partial(torch.optim.SGD, momentum=MOMENTUM),
            central_optimizer=torch.optim.SGD(model.parameters(), lr=1.0),
        ),
        NNTrainHyperParams(
            local_num_epochs=workload.epochs,
            local_learning_rate=LEARNING_RATE,
            local_batch_size=workload.batch_size,
        ),
        callbacks=[clock],
        send_metrics_to_platform=False,
    )
    return Outcome([end - start for start, end in pairwise(clock.ticks)], model.state_dict())


def run(workload: Workload, rounds: int) -> Outcome:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run"]
    torchrun += [f"--nproc-per-node={min(CORES, len(workload.sizes))}"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    settings = {
        "PFL_PYTORCH_DEVICE": "cpu",
        "CUDA_VISIBLE_DEVICES": "",  # Where pfl sees a GPU, it sums through NCCL.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "job").write_bytes(pickle.dumps((workload, rounds)))
        subprocess.run([*torchrun, "-m", __name__, folder], env=os.environ | settings, check=True)
        return pickle.loads((folder / "outcome").read_bytes())


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    outcome = simulate(*pickle.loads((folder / "job").read_bytes()))
    if os.environ["RANK"] == "0":
        (folder / "outcome").write_bytes(pickle.dumps(outcome))
    torch.distributed.destroy_process_group()
