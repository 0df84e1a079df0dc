"""A random stream for each client of a cohort."""

from collections.abc import Sequence

import torch


class Streams:
    """Lends torch's default generators to one client at a time.

    Dropout then draws the same numbers for a client whichever cohort it trains in.
    """

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self._seeds = seeds
        self._generators = [torch.default_generator]
        if device.type == "cuda":
            self._generators.append(torch.cuda.default_generators[device.index])
        self._paused: dict[int, list[torch.Tensor]] = {}
        self._current: int | None = None

    def use(self, client: int) -> None:
        """Make the generators continue this client's stream."""
        if client == self._current:
            return
        self._pause()
        for number, generator in enumerate(self._generators):
            if client in self._paused:
                generator.set_state(self._paused[client][number])
            else:
                generator.manual_seed(self._seeds[client])
        self._current = client

    def paused(self, client: int) -> torch.Tensor:
        """The state of a client's stream on the CPU, for compiled code to move on in place."""
        if client == self._current:
            self._pause()
        if client not in self._paused:
            self._paused[client] = [torch.Generator().manual_seed(self._seeds[client]).get_state()]
        return self._paused[client][0]

    def _pause(self) -> None:
        if self._current is not None:
            self._paused[self._current] = [it.get_state() for it in self._generators]
        self._current = None
