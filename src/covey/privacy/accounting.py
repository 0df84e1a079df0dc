"""How much privacy a run spends, by dp-accounting's Rényi accountant."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from covey.errors import CoveyError
from covey.experiment.safeguards import COUNT_NOISE
from covey.startup import only_parts_of

with only_parts_of("dp_accounting"):  # its other accountant imports most of SciPy
    from dp_accounting import dp_event, mechanism_calibration, rdp

_ORDERS = (*range(2, 65), 96, 128, 192, 256, 512, 1024)
# These tighten a large ε, but with sampling their series may not converge.
_FRACTIONAL = (1.1, 1.25, 1.5, 1.75, 2.25, 2.5, 3.5, 4.5)


@dataclass(frozen=True)
class Spending:
    """Repeated Gaussian releases of something that one unit can change by at most the clip.

    Attributes:
        sampling: The chance that a unit is in a release. Below 1 only for secret Poisson sampling.
        counts: Whether the number of records is also released once, with noise.
    """

    noise_multiplier: float
    releases: int
    sampling: float = 1.0
    counts: bool = False

    def event(self) -> Any:
        """The same in the accountant's terms."""
        one = dp_event.GaussianDpEvent(self.noise_multiplier)
        if self.sampling < 1:
            one = dp_event.PoissonSampledDpEvent(self.sampling, one)
        events = [dp_event.SelfComposedDpEvent(one, self.releases)] if self.releases else []
        if self.counts:
            events.append(dp_event.GaussianDpEvent(COUNT_NOISE * self.noise_multiplier))
        return dp_event.ComposedDpEvent(events)


def epsilon(spendings: Sequence[Spending], delta: float) -> float:
    """The ε of all these together."""
    accountant = _accountant(spendings)
    for spending in spendings:
        accountant.compose(spending.event())
    return float(accountant.get_epsilon(delta))


def calibrate(spending: Spending, target: float, delta: float) -> float:
    """The least noise multiplier, to about four figures, that keeps these releases within ε."""

    def event(exponent: float) -> Any:
        return replace(spending, noise_multiplier=math.exp(exponent)).event()

    bracket = mechanism_calibration.ExplicitBracketInterval(math.log(0.02), math.log(1e6))
    try:
        exponent = mechanism_calibration.calibrate_dp_mechanism(
            lambda: _accountant([spending]), event, target, delta, bracket, tol=1e-4
        )
    except ValueError:
        raise CoveyError(
            f"privacy.epsilon: no sensible noise gives ε = {target:g}. Try one from 0.1 to 100."
        ) from None
    return math.exp(exponent)


def statement(unit: str, spending: Spending, delta: float) -> dict[str, Any]:
    """What a summary says of a run's privacy."""
    return {"unit": unit, "epsilon": epsilon([spending], delta), "delta": delta} | asdict(spending)


def total(statements: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The budget that several runs on the same data spend together.

    Runs that protect a client also protect its records, so a mix protects records. Changing one
    record may move a client's clipped update from one side of the ball to the other, twice as far
    as leaving the client out, and for that case no gain from sampling is claimed.
    """
    units, delta = {it["unit"] for it in statements}, min(it["delta"] for it in statements)
    spendings = [
        Spending(it["noise_multiplier"] / 2, it["releases"])
        if it["unit"] == "client" and len(units) > 1
        else Spending(it["noise_multiplier"], it["releases"], it["sampling"], it["counts"])
        for it in statements
    ]
    return {"unit": max(units), "epsilon": epsilon(spendings, delta), "delta": delta}


def _accountant(spendings: Sequence[Spending]) -> Any:
    sampled = any(spending.sampling < 1 for spending in spendings)
    return rdp.RdpAccountant(_ORDERS if sampled else (*_FRACTIONAL, *_ORDERS))
