"""A host's one network, and its use for each client in turn."""

from collections.abc import Mapping, Sequence

import torch

from covey.clients.own_step import run_own_step
from covey.clients.shelf import Shelved, ShelvedRows, in_use
from covey.data.samples import ClientData, Samples, join
from covey.experiment.schema import Experiment
from covey.federation.messages import Setup, Train
from covey.models.building import UserCode, build, with_defaults
from covey.models.spiking.activity import counting
from covey.models.state import Tensors, nest, unnest
from covey.privacy.secret import Secret
from covey.statistics.scores import Tally, pool
from covey.strategies import Correction, Local, LocalStep
from covey.training.batches import TARGET, Rows, encode
from covey.training.engine import Engine
from covey.training.evaluation import evaluate
from covey.training.layout import choose_layout
from covey.training.objective import Objective
from covey.training.private.trainer import PrivateTrainer
from covey.training.trainer import Job, Trainer
from covey.updates.attacks import flip_labels
from covey.updates.updates import Updates

_FEW_SAMPLES = 256


class Learner:
    """Turns tasks into jobs for the trainer, and its results into updates."""

    def __init__(
        self,
        experiment: Experiment,
        code: UserCode,
        correction: Correction,
        clients: Mapping[str, ClientData],
        setup: Setup,
        secret: Secret | None,
    ) -> None:
        self._experiment = experiment = with_defaults(experiment, setup.problem, code)
        self._code, self._correction, self._clients = code, correction, clients
        self._roles, self._secret = setup.roles, secret
        self.names = list(setup.roles)
        self.parameters = {name for name, role in setup.roles.items() if role.kind == "parameter"}
        self._network = build(experiment, code.model, setup.problem, experiment.device)
        self._network.load(setup.model)
        if isinstance(code.loss, torch.nn.Module):
            code.loss.to(experiment.device)
        self._objective = Objective(
            self._network, experiment.training, code.loss, experiment.augmentation
        )
        self._training: dict[str, Rows] = {
            name: ShelvedRows(data, self._network)
            if isinstance(data, Shelved)
            else encode(data["train"], self._network)
            for name, data in clients.items()
            if "train" in data
        }
        self._held_out: dict[tuple[str, str], Rows] = {}
        self._few: dict[tuple[str, str], Samples] = {}
        """The small sets that each round validates on, so that none is read from disk again."""
        if (attack := experiment.attack) and attack.kind == "label-flip":
            for name in self._training.keys() & (attack.clients or ()):
                self._training[name] = encode(clients[name]["train"], self._network)
                columns, classes = self._training[name].columns, setup.problem.classes
                columns[TARGET] = flip_labels(columns[TARGET], len(classes) if classes else None)
        self._first_local = self._placed({name: setup.model[name] for name in self._in("local")})
        self.personal = bool(self._first_local) or isinstance(correction, LocalStep)
        """Whether clients may be scored with tensors of their own."""
        self._example = next(self._rows(name, split) for name in clients for split in clients[name])
        choose_layout(self._objective, self._example, sum(map(len, self._training.values())))
        self._unsaved = {name: buffer.clone() for name, buffer in self._unsaved_buffers().items()}
        self._aware = experiment.compression.width if experiment.compression.aware else None
        self._shared: Tensors = {}
        self._trainers: dict[frozenset[str], Trainer | PrivateTrainer] = {}
        if experiment.privacy and experiment.privacy.unit == "record" and self._training:
            self._trainer(())  # refuses an unfit model before the run starts

    def receive(self, shared: Tensors) -> None:
        """Take the server's model, whose shapes may have changed."""
        self._shared = self._placed(shared)
        if self._network.load(self._shared):
            choose_layout(self._objective, self._example, sum(map(len, self._training.values())))
            self._trainers.clear()

    def cohorts(self, task: Train, names: Sequence[str]) -> list[list[str]]:
        """Who trains together."""
        if isinstance(self._correction, LocalStep):
            return [[name] for name in names]
        return list(self._trainer(task.frozen).cohorts(names))

    def train(
        self, task: Train, cohort: list[str], states: Sequence[Tensors]
    ) -> tuple[Updates, Tensors]:
        """A cohort's updates, and the stacked state that its clients keep."""
        shared = {
            name: tensor.expand(len(cohort), *tensor.shape)
            for name, tensor in self._shared.items()
            if name not in task.frozen
        }
        resumed = shared | self._stale(states, shared)
        own = [self._local(state) for state in states]
        local = {name: torch.stack([each[name] for each in own]) for name in self._first_local}
        if isinstance(self._correction, LocalStep):
            self._network.load(self._shared | {k: t[0] for k, t in (resumed | local).items()})
            rows, seed = self._training[cohort[0]], self._experiment.seed
            engine = Engine(self._objective, self._frozen(task.frozen), rows)
            trained, extra, kept = run_own_step(
                self._correction, engine, cohort[0], rows, states[0], task, seed
            )
        else:
            view = Local(
                {name: tensor for name, tensor in shared.items() if name in self.parameters},
                self._placed(task.extra),
                [unnest("strategy", state) for state in states],
            )
            moment, drift = (task.round, task.exchange), self._correction.drift(view)
            job = Job(moment, task.lr, resumed | local, drift, frozenset(local), self._aware)
            with in_use(self._training[name] for name in cohort):
                trained = self._trainer(task.frozen).train(cohort, job)
            extra, kept = self._correction.finish(view, trained.gradient)
            kept = nest("strategy", kept)

        for name, buffer in self._unsaved_buffers().items() if self._unsaved else ():
            if name in self._unsaved and buffer.shape == self._unsaved[name].shape:
                buffer.data = self._unsaved[name].clone()  # or it would pass to the next client

        if task.offline:  # the server will not hear of this, so the strategy's state stands still
            kept = nest("stale", {name: trained.tensors[name].clone() for name in shared})
        samples = [len(self._training[name]) for name in cohort]
        updates = Updates(cohort, samples, extra=extra, losses=trained.losses)
        for name, start in shared.items():
            end = trained.tensors[name]
            if self._roles[name].kind == "counter":
                updates.counters[name] = end
            elif name in self.parameters:
                updates.change[name] = end.sub_(start)
            else:  # a constant mask may hold infinities, whose difference is NaN
                updates.change[name] = (end - start).masked_fill_(end == start, 0)
        return updates, nest("model", {name: trained.tensors[name] for name in local}) | kept

    def score(self, name: str, split: str, state: Tensors) -> Tally:
        """One client's tally for the model last received, with any tensors of its own."""
        if self.personal:
            self._network.load(self._shared | self._local(state))
        return self._score(self._rows(name, split), self._clients[name][split])

    def score_together(self, names: Sequence[str], split: str) -> Tally:
        """The sum of some clients' tallies. Those with a few samples share batches."""
        total, waiting, count = Tally(), list[Samples](), 0
        for name in names:
            samples = self._few.get((name, split)) or self._clients[name][split]
            if isinstance(samples.x, dict) and len(samples) < _FEW_SAMPLES:
                if len(self._few) < self._experiment.evaluation.clients:
                    self._few[name, split] = samples
                waiting.append(samples)
                count += len(samples)
            else:
                total = pool([total, self.score(name, split, {})])
            if waiting and (count >= self._network.batch_size or name == names[-1]):
                joined, waiting, count = join(waiting), [], 0
                total = pool([total, self._score(encode(joined, self._network), joined)])
        return total

    def _rows(self, name: str, split: str) -> Rows:
        """Held-out data is encoded when first scored, since most of a crowd's is scored once."""
        if split == "train":
            return self._training[name]
        if (rows := self._held_out.get((name, split))) is None:
            rows = encode(self._clients[name][split], self._network)
            if len(self._held_out) < self._experiment.evaluation.clients:
                self._held_out[name, split] = rows
        return rows

    def _score(self, rows: Rows, samples: Samples) -> Tally:
        torch.default_generator.manual_seed(self._experiment.seed)  # reading may augment
        by_recording = self._experiment.evaluation.unit == "recording"
        with counting(self._network.module) as spikes:
            tally = evaluate(self._objective, rows, samples, self._code.metrics, by_recording)
        return tally | spikes

    def _trainer(self, held: Sequence[str]) -> Trainer | PrivateTrainer:
        """The trainer for the present shapes and the tensors that an exchange holds still."""
        if (frozen := self._frozen(held)) not in self._trainers:
            common = self._objective, self._training, frozen
            if self._secret and (privacy := self._experiment.privacy) and privacy.unit == "record":
                self._trainers[frozen] = PrivateTrainer(*common, privacy, self._secret)
            else:
                linear = not (self._correction.offsets or self._aware)
                self._trainers[frozen] = Trainer(*common, self._experiment.seed, linear)
        return self._trainers[frozen]

    def _stale(self, states: Sequence[Tensors], shared: Tensors) -> Tensors:
        """The start of a cohort in which some were offline, and train on from their own model."""
        stale = [self._placed(unnest("stale", state)) for state in states]
        fits = [
            all(k in own and own[k].shape == t.shape[1:] for k, t in shared.items())
            for own in stale
        ]
        return {
            key: torch.stack(
                [own[key] if fit else t[0] for own, fit in zip(stale, fits, strict=True)]
            )
            for key, t in shared.items()
            if any(fits)
        }

    def _unsaved_buffers(self) -> Tensors:
        named = self._network.module.named_buffers()
        return {name: buffer for name, buffer in named if name not in self._roles}

    def _frozen(self, held: Sequence[str]) -> frozenset[str]:
        return frozenset([*self._in("frozen"), *held])

    def _local(self, state: Tensors) -> Tensors:
        return self._first_local | self._placed(unnest("model", state))

    def _in(self, scope: str) -> list[str]:
        return [name for name, role in self._roles.items() if role.scope == scope]

    def _placed(self, tensors: Tensors) -> Tensors:
        return {name: tensor.to(self._network.device) for name, tensor in tensors.items()}
