"""What a device's owner insists on, whatever the server asks."""

from dataclasses import dataclass

from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.federation import privacy
from covey.strategies import Strategy


@dataclass(frozen=True)
class Floor:
    """The least privacy that the owner accepts. Under it, no scores leave either."""

    epsilon: float
    delta: float

    @staticmethod
    def of(epsilon: float | None, delta: float | None) -> "Floor | None":
        """The floor that the owner's options state, if they do."""
        if epsilon is None and delta is None:
            return None
        if epsilon is None or not (epsilon > 0 and (delta is None or delta > 0)):
            raise CoveyError("A privacy floor needs --max-epsilon, and values above zero.")
        return Floor(epsilon, delta or 1e-5)

    def check(self, experiment: Experiment) -> None:
        """Refuse settings that cannot meet the floor."""
        settings, wanted = experiment.privacy, f"This device insists on ε ≤ {self.epsilon:g}"
        if not settings:
            raise CoveyError(f"{wanted}, and the experiment has no [privacy].")
        if experiment.server_adds_noise:
            raise CoveyError(
                f"{wanted}, and the server would see its updates without noise. The experiment "
                "needs privacy.noise = 'clients'."
            )
        if settings.delta > self.delta:
            raise CoveyError(
                f"{wanted} at δ ≤ {self.delta:g}, and privacy.delta is {settings.delta:g}."
            )
        if (settings.epsilon or 0) > self.epsilon:
            raise CoveyError(f"{wanted}, and privacy.epsilon is {settings.epsilon:g}.")


def check_noise(
    experiment: Experiment, strategy: Strategy, multiplier: float | None, floor: Floor | None
) -> None:
    """Do the accounting on the device, and refuse less noise than was agreed."""
    if not (settings := experiment.privacy):
        return
    if not (multiplier and multiplier >= (settings.noise_multiplier or 1e-12)):
        raise CoveyError("The server asks for less noise than the experiment states.")
    noised = experiment.with_("privacy", noise_multiplier=multiplier)
    spent = privacy.spent(noised, strategy, experiment.rounds)["epsilon"]
    for most in (settings.epsilon, floor and floor.epsilon):
        if most and not spent <= most * (1 + 1e-6):
            raise CoveyError(
                f"The server's noise gives ε = {spent:.4g}, past the limit of {most:g}."
            )
