"""Seconds for each rule to combine 1,000 updates of 100,000 parameters, on one thread."""

import time
from statistics import median
from types import SimpleNamespace

import torch

from covey import strategies
from covey.models.state import Model, Role

CLIENTS = 1000
SHAPES = {"0.weight": (200, 399), "0.bias": (200,), "2.weight": (99, 200), "2.bias": (200,)}
RULES = {
    "sdta": strategies.Truncated(),
    "sdta, z = 0.2": strategies.Truncated(z=0.2),
    "sd-fedavg": strategies.SimilarityDriven(),
    "median": strategies.Median(),
    "trimmed-mean": strategies.TrimmedMean(),
    "krum": strategies.Krum(),
}


def main() -> None:
    """Print a Markdown table."""
    torch.set_num_threads(1)
    names = [f"client-{number}" for number in range(CLIENTS)]
    change = {name: torch.randn(CLIENTS, *shape) for name, shape in SHAPES.items()}
    updates = strategies.Updates(names, [1] * CLIENTS, change)
    start = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    model = Model(start, dict.fromkeys(start, Role("parameter", "shared")))
    print("| Rule | Seconds |\n|---|---|")
    for title, rule in RULES.items():
        seconds = []
        for _ in range(3):
            began = time.perf_counter()
            rule.combine(updates, model, {}, SimpleNamespace(everyone=names, record={}))
            seconds.append(time.perf_counter() - began)
        print(f"| {title} | {median(seconds):.2f} |")


if __name__ == "__main__":
    main()
