"""SDTA: in each layer, drop the changes that agree least with the others, and average the rest.

See Khan, "Federated Learning for Next Generation Intelligent Applications", 3.3.
"""

from dataclasses import dataclass, replace

import torch

from covey.models.state import Model, Tensors
from covey.strategies.base import Round, Strategy
from covey.strategies.robust import Robust, note_dropped, whole
from covey.updates.updates import Updates, mix, norms

GRID = (0.0, 0.1, 0.2, 0.3, 0.4, 0.5)
_GAP = 0.5  # in cosine, below the median standing
_RELAPSE = 1.1  # times its lowest, for the median client's loss


class _Layer:
    """The clients' changes to one layer's weights and bias."""

    def __init__(self, change: Tensors) -> None:
        self.change = change
        self.sizes = norms(change.values())
        self._to_unit = (1 / self.sizes).nan_to_num(0, 0, 0)

    def similarity(self, among: torch.Tensor) -> torch.Tensor:
        """Each client's mean cosine to the others in `among`, without the N-by-N matrix."""
        total = mix(self.change, among * self._to_unit)
        dots = sum(t.reshape(len(t), -1) @ total[name].flatten() for name, t in self.change.items())
        itself = among & (self._to_unit > 0)
        cosines = (dots * self._to_unit).nan_to_num(0, 0, 0)  # a giant's would spoil all standings
        return (cosines - itself.int()) / (among.sum() - among.int()).clamp(min=1)


@dataclass(frozen=True)
class Truncated(Robust):
    """Drops the share `z` of clients from each layer, or with no `z`, those of poor standing.

    Attributes:
        norm_bound: A cosine ignores size, so a change is cut down to this many times the
            median's. 0 leaves it, as the thesis does.
    """

    z: float | None = None
    norm_bound: float = 2.0

    def combine(self, updates: Updates, model: Model, state: Tensors, round: Round) -> Tensors:
        """The plain mean of the kept changes, layer by layer."""
        groups: dict[str, Tensors] = {}
        for name, change in updates.change.items():
            groups.setdefault(name.rpartition(".")[0], {})[name] = change
        layers, count = [_Layer(group) for group in groups.values()], len(updates.clients)
        if self.z is None:
            kept = _in_good_standing(layers, updates, state, round).expand(len(layers), -1)
        else:
            everyone = torch.ones(count, dtype=torch.bool)
            scores = torch.stack([layer.similarity(everyone) for layer in layers])
            kept = scores.argsort(dim=1, stable=True).argsort(dim=1) >= whole(self.z * count)
        note_dropped(round, updates.clients, (~kept).double().mean(0))

        combined: Tensors = {}
        for layer, keep in zip(layers, kept, strict=True):
            weights = keep.to(layer.sizes) / keep.sum().clamp(min=1)
            if self.norm_bound:
                bound = self.norm_bound * layer.sizes.median()
                weights *= (bound / layer.sizes).nan_to_num(0).clamp(max=1)
            combined |= mix(layer.change, weights)
        return combined


def _in_good_standing(
    layers: list[_Layer], updates: Updates, state: Tensors, round: Round
) -> torch.Tensor:
    """Choose this round's Z from the scores: drop whoever stands far below the median.

    Near the optimum honest clients pull apart, and one round cannot tell them from attackers. So a
    client's standing is its similarity to the trusted clients over all rounds, each round weighted
    by how well those agreed among themselves. A good past would shield a client that turns bad, so
    while the model is getting worse, the present round alone can cost a client its standing.
    """

    def similarity(among: torch.Tensor) -> torch.Tensor:
        return torch.stack([layer.similarity(among) for layer in layers]).mean(0).double()

    def majority() -> torch.Tensor:
        scores = similarity(torch.ones(len(rows), dtype=torch.bool))
        return scores >= scores.median()

    def trusted() -> torch.Tensor:
        standing = ledger[0] / ledger[1]
        return ~(standing[rows] < standing.nanquantile(0.5) - _GAP)

    place = {name: row for row, name in enumerate(round.everyone)}
    rows = torch.tensor([place[name] for name in updates.clients])
    ledger = _by_client(state, "standing:", len(place), 0.0)
    reference = trusted() & (ledger[1, rows] > 0)
    if strangers := reference.sum() < 2:  # too little history, so start from the majority
        reference = majority()
    scores = similarity(reference)
    agreement = scores[reference].mean().clamp(min=0) ** 4 * (len(rows) > 2)
    if strangers and scores @ ledger[0, rows] < 0:  # and turn round if what is known says so
        scores = -scores
    ledger[:, rows] += agreement * torch.stack([scores, torch.ones_like(scores)])
    if (ledger[0] / ledger[1]).nanquantile(0.5) < 0:  # an early draw was mostly of attackers
        ledger[0] *= -1
    if _relapsing(updates, rows, len(place), state) and len(rows) > 2:
        scores = similarity(reference := majority())
        behind = scores - scores.median()
        turned = trusted() & (behind < -_GAP)
        # A round's draw may be mostly of known attackers, who must not condemn the rest.
        if trusted()[reference].all() and turned.any():
            weight = scores[reference].mean() ** 4
            fallen = (ledger[0] / ledger[1]).nanquantile(0.5).nan_to_num(0) + behind[turned]
            ledger[:, rows[turned]] = weight * torch.stack([fallen, torch.ones_like(fallen)])
    state["standing:"] = ledger
    return trusted()


def _by_client(state: Tensors, key: str, everyone: int, blank: float) -> torch.Tensor:
    """A copy of two numbers for each client, which are `blank` for a device that has just come."""
    table = torch.full((2, everyone), blank, dtype=torch.float64)
    if key in state:
        table[:, : state[key].shape[1]] = state[key]
    return table


def _relapsing(updates: Updates, rows: torch.Tensor, everyone: int, state: Tensors) -> bool:
    """Whether most of these clients' losses, smoothed over rounds, are well above their lowest."""
    if "mean" not in updates.losses:  # which privacy withholds
        return False
    known = _by_client(state, "losses:", everyone, torch.nan)
    now = updates.losses["mean"].to(known)
    known[0, rows] = recent = torch.stack([known[0, rows], now]).nanmean(0)
    known[1, rows] = lowest = recent.fmin(known[1, rows])
    state["losses:"] = known
    return 2 * int((recent > lowest + (_RELAPSE - 1) * lowest.abs()).sum()) > len(rows)


@dataclass(frozen=True)
class SearchedZ(Strategy):
    """Before round 1, trains a few rounds with each Z of the grid, and keeps the best Z."""

    rounds: int = 5

    def round(self, model: Model, state: Tensors, round: Round) -> tuple[Model, Tensors]:
        """An ordinary round, after the search if this is the first."""
        if "z:" not in state:
            losses = torch.tensor([self._try(z, model, state, round) for z in GRID])
            state = state | {"z:": losses.nan_to_num(torch.inf).argmin()}
            round.record["z_search"] = dict(zip(map(str, GRID), losses.tolist(), strict=True))
        round.record["z"] = z = GRID[int(state["z:"])]
        return self._with(z).round(model, state, round)

    def _try(self, z: float, model: Model, state: Tensors, round: Round) -> float:
        for _ in range(self.rounds):
            model, state = self._with(z).round(model, state, round)
        return round.validate(model)["loss"]

    def _with(self, z: float) -> Strategy:
        assert isinstance(self.rule, Truncated)
        return Strategy(self.correction, replace(self.rule, z=z), self.server)
