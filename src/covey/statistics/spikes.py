"""Spike rates, operations and their energy, from counts."""

from typing import Any

from covey.statistics.scores import Tally

PICOJOULES = {"add": 0.9, "multiply_add": 4.6}
"""The customary figures for 32-bit floats on a 45 nm chip, after Horowitz."""

OPERATIONS = "spiking_operations"
"""The tally's synaptic operations, the multiply-adds that remain, and those of a dense run."""

_LAYER = "spikes:"


def layer_key(place: int, name: str) -> str:
    """The key of a layer's spikes and neuron updates. Keys sort as the layers stand."""
    return f"{_LAYER}{place:06}:{name}"


def describe(tally: Tally) -> dict[str, Any]:
    """The summary's figures for a pooled tally, each for one sample; none if nothing spikes."""
    if OPERATIONS not in tally:
        return {}
    samples = int(tally["samples"])
    counts = {k.split(":", 2)[2]: tally[k].tolist() for k in sorted(tally) if k.startswith(_LAYER)}
    synaptic, remaining, dense = (count / samples for count in tally[OPERATIONS].tolist())
    updates = sum(own for _, own in counts.values()) / samples
    add, multiply_add = PICOJOULES["add"] / 1e6, PICOJOULES["multiply_add"] / 1e6
    return {
        "layers": {
            name: {"rate": spikes / own if own else None, "spikes": spikes / samples}
            for name, (spikes, own) in counts.items()
        },
        "synaptic_operations": synaptic,
        "multiply_adds": remaining,
        "neuron_updates": updates,
        "dense_multiply_adds": dense,
        "microjoules": add * synaptic + multiply_add * (remaining + updates),
        "dense_microjoules": multiply_add * dense,
        "picojoules": dict(PICOJOULES),
    }
