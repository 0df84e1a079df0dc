"""FedProx: each client's loss gains `mu / 2 * |w - w_global|²`.

See Li et al., "Federated Optimization in Heterogeneous Networks".
"""

from dataclasses import dataclass

from covey.strategies.base import Correction, Local
from covey.updates.drift import Drift


@dataclass(frozen=True)
class Proximal(Correction):
    """Pulls local weights towards the global ones."""

    mu: float

    def drift(self, local: Local) -> Drift:
        """The gradient of the proximal term."""
        return Drift(pull=self.mu)
