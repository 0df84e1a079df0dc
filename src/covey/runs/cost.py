"""What a run cost, from its rounds."""

from collections.abc import Mapping, Sequence
from typing import Any

from covey.statistics import energy


def cost(records: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Bytes, FLOPs, time by what it went on, and the estimated energy.

    Without a clock, virtual or real, a round's wall time stands for its computing.
    """
    traffic = sum(it["bytes_up"] + it["bytes_down"] for it in records)
    found: dict[str, Any] = {"bytes": traffic}
    if flops := [it["flops"] for it in records if "flops" in it]:
        found["flops"] = sum(flops)
    if clocks := [it["clock"] for it in records if "clock" in it]:
        found["clock"] = {key: sum(it[key] for it in clocks) for key in clocks[0]}
    compute = found["clock"]["compute"] if clocks else sum(it["seconds"] for it in records)
    return found | {"energy": energy.estimate(compute, traffic / 1000)}
