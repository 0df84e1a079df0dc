"""Join a Ray cluster, or start one that contacts nothing outside this machine."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from covey.errors import CoveyError, missing_extra
from covey.experiment.schema import Fleet
from covey.fleets.processes import cores

_REACHABLE = "ray._private.ray_constants.ENABLE_RAY_CLUSTER"


def connect(settings: Fleet) -> Any:
    """The `ray` module, connected. A connection that the caller has made already is kept."""
    try:
        import ray
    except ImportError:
        raise missing_extra("fleet.kind 'ray' needs Ray", "ray") from None
    if ray.is_initialized():
        return ray
    quiet: dict[str, Any] = {"logging_level": "ERROR"}
    if settings.address:
        try:
            ray.init(settings.address, **quiet)
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise CoveyError(
                f"fleet.address: no Ray cluster is at {settings.address}. {error}"
            ) from None
        return ray
    # Even with usage statistics off, a Ray head asks the clouds' metadata addresses who hosts it,
    # unless the home folder describes the cluster.
    home = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    alone = {"HOME": home, "USERPROFILE": home, "RAY_USAGE_STATS_ENABLED": "0"}
    alone |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
    alone["RAY_worker_niceness"] = "0"  # or they would give way to every other process
    # Despite its name, that variable keeps Ray to 127.0.0.1 on any system. This process read it on
    # importing Ray, and would turn 127.0.0.1 into its address on the network.
    with patch.dict(os.environ, alone), patch(_REACHABLE, new=False):
        try:
            ray.init(
                "local",
                num_cpus=settings.workers or cores(),
                resources={"TPU": 0},  # on a machine with one, Ray would ask Google's metadata
                include_dashboard=False,
                _node_ip_address="127.0.0.1",
                **quiet,
            )
        except Exception as error:  # Ray raises the base class, as when the machine is too busy
            raise CoveyError(f"Ray could not start a cluster on this machine. {error}") from None
    return ray


def places(settings: Fleet) -> int:
    """How many workers the cluster has room for: one for each core, or each share of a GPU."""
    resources = connect(settings).cluster_resources()
    room = int(resources.get("CPU", 0))
    if settings.gpus:
        room = min(room, int(resources.get("GPU", 0)) * int(1 / settings.gpus))
    if not room:
        raise CoveyError(f"The Ray cluster has no {'GPU' if settings.gpus else 'core'}.")
    return min(room, 1024)
