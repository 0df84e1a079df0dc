"""A network for wearables."""

from typing import Any

BUILT_IN: dict[str, Any] = {}
