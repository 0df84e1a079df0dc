"""Readers, each a function from a file's bytes to a `Recording`."""

from collections.abc import Callable

from covey.data.readers import intel5300
from covey.data.recording import Recording

Reader = Callable[[bytes], Recording]

READERS: dict[str, Reader] = {"intel5300": intel5300.read}
