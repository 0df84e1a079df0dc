"""A network for wearables."""

from covey.models.conv1d import conv1d

BUILT_IN = {"inertial": (conv1d, {"hidden": [32, 48, 64], "dropout": 0.3})}
