"""The one step that everything passes on its way out of a client."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from covey.errors import CoveyError, listing
from covey.experiment.schema import Experiment
from covey.federation.messages import Train
from covey.models.state import Tensors
from covey.privacy.secret import Secret
from covey.statistics.holdings import Holding, Label
from covey.text import natural
from covey.updates import attacks, privacy
from covey.updates.compression import compress
from covey.updates.updates import Update, Updates, measure, message, screen


@dataclass(frozen=True)
class Release:
    """Applies the experiment's privacy, and any simulated attack.

    Attributes:
        outbox: On a real device, takes the update in the form that crosses the network.
    """

    experiment: Experiment
    secret: Secret | None
    outbox: Callable[[Update], object] | None = None

    def holding(self, name: str, holding: Holding) -> Holding:
        """Under privacy, say only which splits there are, and give the public classes."""
        if not (settings := self.experiment.privacy):
            return holding
        assert self.secret
        classes: list[Label] = list(settings.classes or ())
        if holding.target.kind == "float":
            if classes:
                raise CoveyError("privacy.classes has no effect in regression. Remove it.")
        elif not classes:
            raise CoveyError(
                "privacy.classes is needed, such as ['fall', 'walk'] or [0, 1, 2]. A list made "
                "from the data would reveal that someone holds a rare class."
            )
        elif unknown := [label for label in holding.labels if str(label) not in classes]:
            raise CoveyError(f"privacy.classes lacks {listing(unknown)}, which {name!r} holds.")
        elif holding.target.kind != "text":
            if not all(str(label).lstrip("-").isdigit() for label in classes):
                raise CoveyError("privacy.classes must be integers, as the labels are.")
            classes = [int(label) for label in classes]
        return replace(
            holding,
            samples=dict.fromkeys(holding.samples, 1),
            recordings={},
            labels=sorted(classes, key=natural),
            label_counts={},
            digest=self.secret.digest("data", name, holding.digest).hex(),
        )

    def updates(
        self, updates: Updates, task: Train, start: Tensors, states: Mapping[str, Tensors]
    ) -> tuple[Updates, dict[str, Tensors]]:
        """Clip, add noise, compress, and count the bytes.

        Args:
            start: The shared parameters that the clients trained from.
            states: Each client's state. What compression adds to it is returned, by client.
        """
        settings, moment = self.experiment.privacy, (task.round, task.exchange)
        if settings:
            updates = privacy.withhold(updates)
        if settings and settings.noise == "clients":
            assert self.secret and settings.noise_multiplier
            randoms = [self.secret.generator("update", *moment, name) for name in updates.clients]
            deviation = settings.noise_multiplier * settings.clip
            updates = privacy.add_noise(privacy.clip(updates, settings.clip), deviation, randoms)
        if attack := self.experiment.attack:
            updates = attacks.poison(updates, attack, start, self.experiment.seed, *moment)
        trusted, errors = self.experiment.server_adds_noise, Tensors()
        if settings and trusted:
            updates = privacy.clip(updates, settings.clip)
        if not self.experiment.compression.active:
            updates = screen(measure(updates))
            if self.outbox and updates.clients:
                self.outbox(message(updates))
        elif (updates := screen(updates)).clients:  # NaN cannot be rounded, so it is not sent
            own = [states[name] for name in updates.clients]
            updates, errors, first = compress(updates, start, own, self.experiment)
            if self.outbox:
                self.outbox(first)
            if settings and trusted:  # the server's bound is on what it decodes
                updates = privacy.clip(updates, settings.clip)
        return updates, by_client(errors, updates.clients)


def by_client(stacked: Tensors, clients: Sequence[str]) -> dict[str, Tensors]:
    """Each client's own copy of its row."""
    return {
        name: {key: tensor[row].to("cpu", copy=True) for key, tensor in stacked.items()}
        for row, name in enumerate(clients)
    }
