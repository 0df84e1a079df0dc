"""Give each client a model of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.experiment.schema import Experiment
from covey.models.network import Network
from covey.models.state import Tensors
from covey.runs.folder import RunFolder

if TYPE_CHECKING:
    from covey.api.simulation import Simulation


def resolve(experiment: Experiment, network: Network) -> Experiment:
    """Fill in the defaults, and name in `model.local` the tensors that stay with each client."""
    return experiment


def after_rounds(whole: Simulation, final: Tensors, folder: RunFolder) -> dict[str, Any]:
    """Fine-tune if the experiment says so, and return what the summary gains."""
    return {}
