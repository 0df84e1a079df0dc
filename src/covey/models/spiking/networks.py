"""Spiking networks, and their plain twins."""

from typing import Any

BUILT_IN: dict[str, Any] = {}
