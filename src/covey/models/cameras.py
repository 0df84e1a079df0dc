"""Networks for boxes and frames."""

from typing import Any

BUILT_IN: dict[str, Any] = {}
