"""Federated learning for sensors and health, from raw recordings to a trained model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from covey.startup import sparing_imports

if TYPE_CHECKING:
    from covey.api.bundles import Alarms as Alarms
    from covey.api.bundles import Bundle as Bundle
    from covey.api.bundles import Event as Event
    from covey.api.bundles import alarms as alarms
    from covey.api.bundles import export as export
    from covey.api.bundles import watch as watch
    from covey.api.inspecting import Inspection as Inspection
    from covey.api.inspecting import inspect as inspect
    from covey.api.result import Progress as Progress
    from covey.api.result import Result as Result
    from covey.api.result import predict as predict
    from covey.api.running import demo as demo
    from covey.api.running import run as run
    from covey.data.recording import Recording as Recording
    from covey.data.simulator.scenes import simulate as simulate
    from covey.devices.flower.app import flower_app as flower_app
    from covey.devices.inviting import invite as invite
    from covey.devices.inviting import revoke as revoke
    from covey.devices.joining import Joined as Joined
    from covey.devices.joining import join as join
    from covey.devices.serving import serve as serve
    from covey.errors import ClientError as ClientError
    from covey.errors import CoveyError as CoveyError
    from covey.errors import DivergedError as DivergedError
    from covey.experiment.loading import load as load
    from covey.experiment.loading import recipe_text as recipe_text
    from covey.experiment.schema import Experiment as Experiment
    from covey.models.spiking import LIF as LIF
    from covey.runs.handover import Handover as Handover
    from covey.runs.handover import handover as handover
    from covey.studies.adaptation.adapting import adapt as adapt
    from covey.studies.reporting import report as report
    from covey.studies.sweeping import Sweep as Sweep
    from covey.studies.sweeping import SweepProgress as SweepProgress
    from covey.studies.sweeping import sweep as sweep

# Each name is imported when first used, so that `covey --help` need not load NumPy or torch.
_HOMES = {
    "api.bundles": ("Alarms", "Bundle", "Event", "alarms", "export", "watch"),
    "api.inspecting": ("Inspection", "inspect"),
    "api.result": ("Progress", "Result", "predict"),
    "api.running": ("demo", "run"),
    "data.recording": ("Recording",),
    "data.simulator.scenes": ("simulate",),
    "devices.flower.app": ("flower_app",),
    "devices.inviting": ("invite", "revoke"),
    "devices.joining": ("Joined", "join"),
    "devices.serving": ("serve",),
    "errors": ("ClientError", "CoveyError", "DivergedError"),
    "experiment.loading": ("load", "recipe_text"),
    "experiment.schema": ("Experiment",),
    "models.spiking": ("LIF",),
    "runs.handover": ("Handover", "handover"),
    "studies.adaptation.adapting": ("adapt",),
    "studies.reporting": ("report",),
    "studies.sweeping": ("Sweep", "SweepProgress", "sweep"),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            with sparing_imports():
                return getattr(import_module(f"covey.{module}"), name)
    raise AttributeError(f"module 'covey' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)
