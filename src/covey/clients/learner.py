"""A host's one network, and its use for each client in turn."""

from collections.abc import Mapping, Sequence

import torch

from covey.data.samples import ClientData
from covey.experiment.schema import Experiment
from covey.federation.messages import Setup, Train
from covey.models.building import UserCode, build, with_defaults
from covey.models.state import Tensors, nest, unnest
from covey.statistics.scores import Tally
from covey.strategies import Correction, Local
from covey.training.batches import encode
from covey.training.evaluation import evaluate
from covey.training.layout import choose_layout
from covey.training.objective import Objective
from covey.training.trainer import Job, Trainer
from covey.updates.updates import Updates


class Learner:
    """Turns tasks into jobs for the trainer, and its results into updates."""

    def __init__(
        self,
        experiment: Experiment,
        code: UserCode,
        correction: Correction,
        clients: Mapping[str, ClientData],
        setup: Setup,
    ) -> None:
        self._experiment = experiment = with_defaults(experiment, setup.problem, code)
        self._code, self._correction, self._clients = code, correction, clients
        self._roles = setup.roles
        self._network = build(experiment, code.model, setup.problem, experiment.device)
        self._network.load(setup.model)
        choose_layout(self._network)
        if isinstance(code.loss, torch.nn.Module):
            code.loss.to(experiment.device)
        self._objective = Objective(self._network, experiment.training, code.loss)
        self._rows = {
            name: {split: encode(samples, self._network) for split, samples in data.items()}
            for name, data in clients.items()
        }
        self._first_local = self._placed({name: setup.model[name] for name in self._in("local")})
        self._shared: Tensors = {}
        self._trainers: dict[frozenset[str], Trainer] = {}

    def receive(self, shared: Tensors) -> None:
        """Take the server's model, whose shapes may have changed."""
        self._shared = self._placed(shared)
        if self._network.load(self._shared):
            self._trainers.clear()

    def trainer(self, task: Train) -> Trainer:
        """The trainer for the present shapes and the task's frozen tensors."""
        frozen = frozenset([*self._in("frozen"), *task.frozen])
        if frozen not in self._trainers:
            rows = {name: own["train"] for name, own in self._rows.items() if "train" in own}
            seed, offsets = self._experiment.seed, self._correction.offsets
            self._trainers[frozen] = Trainer(self._objective, rows, frozen, seed, offsets)
        return self._trainers[frozen]

    def train(
        self, task: Train, cohort: list[str], states: Sequence[Tensors]
    ) -> tuple[Updates, Tensors]:
        """A cohort's updates, and the stacked state that its clients keep."""
        shared = {
            name: tensor.expand(len(cohort), *tensor.shape)
            for name, tensor in self._shared.items()
            if name not in task.frozen
        }
        own = [self._local(state) for state in states]
        local = {name: torch.stack([each[name] for each in own]) for name in self._first_local}
        view = Local(
            {name: t for name, t in shared.items() if self._roles[name].kind == "parameter"},
            self._placed(task.extra),
            [unnest("strategy", state) for state in states],
        )
        moment = (task.round, task.exchange)
        job = Job(moment, task.lr, shared | local, self._correction.drift(view), frozenset(local))
        trained = self.trainer(task).train(cohort, job)
        extra, kept = self._correction.finish(view, trained.mean_gradient)

        samples = [len(self._rows[name]["train"]) for name in cohort]
        updates = Updates(cohort, samples, extra=extra, losses=trained.losses)
        for name, start in shared.items():
            end = trained.tensors[name]
            if self._roles[name].kind == "counter":
                updates.counters[name] = end
            elif self._roles[name].kind == "parameter":
                updates.change[name] = end.sub_(start)
            else:  # a constant mask may hold infinities, whose difference is NaN
                updates.change[name] = (end - start).masked_fill_(end == start, 0)
        personal = {name: trained.tensors[name] for name in local}
        return updates, nest("model", personal) | nest("strategy", kept)

    def score(self, name: str, split: str, state: Tensors) -> Tally:
        """One client's tally for the model last received, with its own local tensors."""
        if self._first_local:
            self._network.load(self._local(state))
        torch.default_generator.manual_seed(self._experiment.seed)  # reading may augment
        by_recording = self._experiment.evaluation.unit == "recording"
        rows, samples = self._rows[name][split], self._clients[name][split]
        return evaluate(self._objective, rows, samples, self._code.metrics, by_recording)

    def _local(self, state: Tensors) -> Tensors:
        return self._first_local | self._placed(unnest("model", state))

    def _in(self, scope: str) -> list[str]:
        return [name for name, role in self._roles.items() if role.scope == scope]

    def _placed(self, tensors: Tensors) -> Tensors:
        return {name: tensor.to(self._network.device) for name, tensor in tensors.items()}
