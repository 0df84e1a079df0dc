"""Federated filtering: devices that seldom transmit, and a fog that knows each reading within δ."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from covey.filtering.broker import Broker as Broker
    from covey.filtering.device import Device as Device
    from covey.filtering.fog import Alert as Alert
    from covey.filtering.fog import Fog as Fog
    from covey.filtering.folders import replay_files as replay_files
    from covey.filtering.live_device import run_device as run_device
    from covey.filtering.live_fog import run_fog as run_fog
    from covey.filtering.outcomes import Replay as Replay
    from covey.filtering.replaying import replay as replay
    from covey.filtering.tracks import Value as Value

# Imported when first used, so that a device loads neither pandas nor Matplotlib.
_HOMES = {
    "Alert": "fog",
    "Broker": "broker",
    "Device": "device",
    "Fog": "fog",
    "Replay": "outcomes",
    "Value": "tracks",
    "replay": "replaying",
    "replay_files": "folders",
    "run_device": "live_device",
    "run_fog": "live_fog",
}
__all__ = [
    "Alert",
    "Broker",
    "Device",
    "Fog",
    "Replay",
    "Value",
    "replay",
    "replay_files",
    "run_device",
    "run_fog",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'covey.filtering' has no attribute {name!r}")
    return getattr(import_module(f"covey.filtering.{_HOMES[name]}"), name)
