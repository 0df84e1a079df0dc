"""Van der Linden's two set-ups, simulated: a house with four nodes, and the pilot's one link."""

from itertools import permutations, product
from pathlib import Path

import numpy as np

from covey.data.simulator import bodies
from covey.data.simulator.home import ANTENNAS, PACES, Room, arrivals
from covey.randomness import generator

SECONDS = 10

NODES = {
    "tv": (0.4, 1.2, 0.9),
    "table": (4.2, 0.6, 0.8),
    "kitchen": (7.6, 3.6, 0.9),
    "ap": (3.6, 4.6, 2.4),
}
LOCATIONS = {"tv": (1.8, 2.0, 0), "table": (4.4, 1.7, 0), "kitchen": (6.5, 3.2, 0)}
HOUSE_PATTERN = "{location}/{label}/{tx}_{rx}_{person}_{trial}.dat"
PILOT_PATTERN = "{person}_{near}_{company}/{label}/{tx}_{rx}_{location}_{trial}.dat"

_SIZE = np.array([8, 5, 2.5])
_ENDS = {"n0": (0.5, 2.5, 0.9), "n1": (7.5, 2.5, 0.9)}
_BY_N0, _ASIDE = (1.8, 2.9, 0), (5.0, 3.6, 0)
_PILOT = ("sit-stand", "eat-drink", "work", "walk", "nothing")

Place = tuple[float, float, float]


def write_house(folder: Path, trials: int, seed: int, bystanders: int) -> None:
    """Every activity at every location on every link, with bystanders seated at the others.

    Each file is a performance of its own, so that no split can test on a moment that another
    receiver trained on.
    """
    links = permutations(NODES, 2)
    for (tx, rx), location, activity, trial in product(
        links, LOCATIONS, bodies.ROUTINES, range(1, trials + 1)
    ):
        person = [*PACES][trial % len(PACES)]
        name = HOUSE_PATTERN.format(
            location=location, label=activity, tx=tx, rx=rx, person=person, trial=f"{trial:02d}"
        )
        random = generator(seed, "house", name)
        elsewhere = random.permutation([it for it in LOCATIONS if it != location])[:bystanders]
        people: list[tuple[str, Place, float]] = [(activity, LOCATIONS[location], PACES[person])]
        people += [("rest", LOCATIONS[it], random.uniform(0.5, 2)) for it in elsewhere]
        _record(folder / name, _link(NODES[tx], NODES[rx], seed), people, random)


def write_pilot(folder: Path, trials: int, seed: int) -> None:
    """Two people in turn, near the transmitter or the receiver, with a bystander or alone."""
    for person, near, company, activity, trial in product(
        PACES, ("tx", "rx"), ("alone", "bystander"), _PILOT, range(1, trials + 1)
    ):
        tx, rx = _ENDS if near == "tx" else reversed(_ENDS)
        name = f"{person}_{near}_{company}/{activity}/{tx}_{rx}_n0_{trial:02d}.dat"
        people: list[tuple[str, Place, float]] = []
        if activity != "nothing":
            people.append((activity, _BY_N0, PACES[person]))
            people += [("walk", _ASIDE, 0.7)] if company == "bystander" else []
        room = _link(_ENDS[tx], _ENDS[rx], seed)
        _record(folder / name, room, people, generator(seed, "pilot", name))


def _link(tx: Place, rx: Place, seed: int) -> Room:
    furniture = _SIZE * generator(seed, "furniture").uniform(-0.5, 1.5, (12, 3))
    return Room(_SIZE, np.array(tx), np.array(rx) + ANTENNAS, furniture)


def _record(
    path: Path, room: Room, people: list[tuple[str, Place, float]], random: np.random.Generator
) -> None:
    times = arrivals(SECONDS, random)
    parts = [np.zeros((len(times), 0, 3))]
    for activity, place, pace in people:
        spot = np.array(place) + np.array([*random.uniform(-0.2, 0.2, 2), 0])
        parts.append(spot + bodies.move(activity, times, pace * random.uniform(0.9, 1.1), random))
    room.capture(path, np.concatenate(parts, axis=1), times, random)
