"""A small home: rooms with their own multipath, and people who move in them."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from covey.data.readers.intel5300 import SUBCARRIERS
from covey.data.simulator import bodies
from covey.data.simulator.logs import log
from covey.randomness import generator

ROOMS = ("bedroom", "kitchen", "living-room")
PACES = {"p1": 0.85, "p2": 1.15}
RATE, SECONDS, LOSS = 20, 13, 0.05
ANTENNAS = np.outer([-0.06, 0, 0.06], [0, 1, 0])
"""From a receiver to each of its antennas."""

_WAVENUMBERS = 2 * np.pi * (2.437e9 + np.linspace(-8.75e6, 8.75e6, SUBCARRIERS)) / 299_792_458
_NOISE = 0.004


@dataclass(frozen=True)
class Room:
    """A transmitter and a three-antenna receiver, among walls and furniture that reflect."""

    size: np.ndarray
    transmitter: np.ndarray
    antennas: np.ndarray
    furniture: np.ndarray

    @staticmethod
    def draw(random: np.random.Generator) -> "Room":
        """A room of 4 to 6 metres a side."""
        size = np.array([*random.uniform(4, 6, 2), 2.5])
        receiver = size * [0.95, random.uniform(0.3, 0.7), 0.4]
        return Room(
            size,
            size * [0.05, random.uniform(0.3, 0.7), 0.4],
            receiver + ANTENNAS,
            size * random.uniform(-0.5, 1.5, (12, 3)),  # those beyond the walls are mirror images
        )

    def channel(self, body: np.ndarray) -> np.ndarray:
        """The gain of `[times, antennas, subcarriers]`, with bodies at `[times, parts, 3]`."""
        reflectivity = np.resize(bodies.REFLECTIVITY, body.shape[1])
        direct = np.linalg.norm(self.antennas - self.transmitter, axis=1)[:, None]
        still = np.exp(-1j * _WAVENUMBERS * direct) / direct + 0.5 * self._echo(self.furniture).sum(
            0
        )
        return np.asarray(still + 0.4 * np.einsum("p,tpak->tak", reflectivity, self._echo(body)))

    def capture(
        self, path: Path, body: np.ndarray, times: np.ndarray, random: np.random.Generator
    ) -> None:
        """Write what the receiver logs."""
        channel = self.channel(body)
        channel += _NOISE * random.normal(size=(*channel.shape, 2)) @ np.array([1, 1j])
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(log(channel, (times * 1e6).astype(int) + random.integers(2**32)))

    def _echo(self, points: np.ndarray) -> np.ndarray:
        there = np.linalg.norm(points - self.transmitter, axis=-1)[..., None]
        path = (there + np.linalg.norm(points[..., None, :] - self.antennas, axis=-1))[..., None]
        return np.asarray(np.exp(-1j * _WAVENUMBERS * path) / path)


def arrivals(seconds: int, random: np.random.Generator) -> np.ndarray:
    """When the packets that are not lost arrive."""
    sent = np.arange(RATE * seconds) / RATE
    return np.asarray((sent + random.uniform(0, 0.002, len(sent)))[random.random(len(sent)) > LOSS])


def write_captures(folder: Path, trials: int = 8, seed: int = 0) -> None:
    """Write `{room}/{activity}/{person}_{trial}.dat` for every room, activity and person."""
    for name, activity, person, trial in product(
        ROOMS, bodies.MOTIONS, PACES, range(1, trials + 1)
    ):
        room = Room.draw(generator(seed, "room", name))
        random = generator(seed, name, activity, person, trial)
        times = arrivals(SECONDS, random)
        spot = room.size * [*random.uniform(0.35, 0.65, 2), 0]
        body = spot + bodies.move(activity, times, PACES[person] * random.uniform(0.9, 1.1), random)
        room.capture(folder / name / activity / f"{person}_{trial:02d}.dat", body, times, random)
