"""The settings that choose a strategy."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from covey.errors import suggestion
from covey.experiment.section import BadKey, Only, Section
from covey.experiment.values import Count, NonNegative, Positive, Share

CORRECTIONS = ("fedprox", "scaffold", "mimelite")
RULES = ("sdta", "sd-fedavg", "median", "trimmed-mean", "krum", "feddist")
SERVER_STEPS = ("fedadam", "fedadagrad", "fedyogi", "fedavgm")
NAMES = ("fedavg", *CORRECTIONS, *RULES, *SERVER_STEPS)

_ADAPTIVE = ("fedadam", "fedadagrad", "fedyogi")
_ROBUST = frozenset(RULES) - {"feddist"}


class Strategy(Section):
    """How the clients' work is combined. `name` may join parts, as in `fedprox+median`."""

    name: str | None = None
    """`fedavg`, the default; `fedprox`, `scaffold`, `mimelite`; `sdta`, `sd-fedavg`, `median`,
    `trimmed-mean`, `krum`, `feddist`; `fedadam`, `fedadagrad`, `fedyogi` or `fedavgm`."""
    factory: str | None = None
    """Your own: a `FILE.py:FUNCTION` that returns a `Strategy`."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of clients that is drawn each round."""
    mu: Annotated[NonNegative, Only("name", "fedprox")] = 0.01
    """The pull towards the global model."""
    server_lr: Annotated[Positive | None, Only("name", *SERVER_STEPS, "sdta")] = None
    """By default 0.01; for `fedadagrad` 0.02; for `fedavgm` and `sdta` 1."""
    beta1: Annotated[Share | None, Only("name", *SERVER_STEPS)] = None
    """The server's momentum. By default 0.9; for `fedadagrad` 0.8; for `fedavgm` 0.7."""
    beta2: Annotated[Share, Only("name", "fedadam", "fedyogi")] = 0.99
    """The decay of the squared changes."""
    tau: Annotated[Positive, Only("name", *_ADAPTIVE)] = 1e-3
    """The adaptive steps' floor."""
    z: Annotated[
        Annotated[float, Field(ge=0, le=0.5)] | Literal["auto", "search"], Only("name", "sdta")
    ] = "auto"
    """The share of clients to drop from each layer. `auto` chooses each round, and `search` takes
    the best of 0 to 0.5 on validation loss."""
    search_rounds: Annotated[Count, Only("z", "search")] = 5
    """Trial rounds for each Z. They count in round 1's time and bytes."""
    norm_bound: Annotated[NonNegative, Only("name", "sdta")] = 2.0
    """A layer's change is cut to this many times the median's. 0 leaves it."""
    alpha: Annotated[NonNegative, Only("name", "sd-fedavg")] = 1.0
    """Deviations below the mean cosine at which a client is dropped."""
    sigma_noise: Annotated[NonNegative | None, Only("name", "sd-fedavg")] = None
    """With less spread than this it is FedAvg. By default 1 less the median cosine."""
    trim: Annotated[float, Field(ge=0, lt=0.5), Only("name", "trimmed-mean")] = 0.2
    """The share to cut from each end."""
    attackers: Annotated[int | None, Field(ge=0), Only("name", "krum")] = None
    """How many to allow for. By default (clients - 3) / 2, rounded down."""
    keep: Annotated[Count, Only("name", "krum")] = 1
    """How many of the best updates to average."""
    distance: Annotated[Literal["euclidean", "manhattan"], Only("name", "feddist")] = "euclidean"
    """How units are compared."""
    sigmas: Annotated[NonNegative | None, Only("name", "feddist")] = None
    """Deviations above the mean distance at which a unit joins. By default its authors' rule,
    capped so that it can fire with few clients."""
    max_growth: Annotated[Positive, Only("name", "feddist")] = 0.5
    """As a share of each layer's first width. A round adds at most a tenth."""

    @property
    def parts(self) -> list[str]:
        """The names that `name` joins."""
        return self.name.split("+") if self.name else []

    @model_validator(mode="before")
    @classmethod
    def _known_names(cls, table: object) -> object:
        name = table.get("name") if isinstance(table, dict) else None
        for part in name.split("+") if isinstance(name, str) else ():
            if part not in NAMES:
                raise BadKey("name", f"cannot be {part!r}. {suggestion(part, NAMES)}")
        return table

    @model_validator(mode="after")
    def _sound(self) -> Self:
        if self.name and self.factory:
            raise BadKey("factory", "and name both choose the strategy. Keep one.")
        parts = set(self.parts)
        for group, job in (
            (CORRECTIONS, "change the local steps"),
            (RULES, "combine the updates"),
            ((*SERVER_STEPS, "mimelite"), "hold the server's optimiser"),
        ):
            if len(clash := sorted(parts & set(group))) > 1:
                raise BadKey("name", f"cannot join {' and '.join(clash)}: both {job}.")
        if parts & _ROBUST and (sender := parts & {"scaffold", "mimelite"}):
            raise BadKey(
                "name",
                f"cannot join {min(sender)} with a robust rule: it also averages gradients, which "
                "one bad client could ruin.",
            )
        if self.z == "search" and len(parts - {"fedprox"}) > 1:
            raise BadKey("z", "cannot be 'search' with a server optimiser. Use 'auto' or a number.")
        return self
