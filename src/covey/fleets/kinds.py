"""Choose where simulated clients run."""

from contextlib import AbstractContextManager

from covey.clients.host import Host
from covey.clients.runtime import resolve_device
from covey.errors import CoveyError
from covey.experiment.schema import Experiment
from covey.federation.fleet import Fleet
from covey.fleets.local import local_fleet
from covey.fleets.ray import ray_fleet
from covey.runs.archive import Archive


def simulated_fleet(whole: Host, archive: Archive) -> AbstractContextManager[Fleet]:
    """The fleet that the host's experiment names, with the host's clients."""
    return (ray_fleet if whole.experiment.fleet.kind == "ray" else local_fleet)(whole, archive)


def device_of(experiment: Experiment) -> str:
    """Where clients train. On Ray that is each actor's own GPU, which this machine may lack."""
    if experiment.fleet.kind != "ray":
        return resolve_device(experiment.device)
    device = "cuda:0" if experiment.fleet.gpus else "cpu"
    if experiment.device != "auto" and not device.startswith(experiment.device):
        raise CoveyError("On Ray, fleet.gpus chooses the device. Remove device.")
    return device
