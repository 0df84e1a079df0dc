"""Tables of accuracy, spikes and energy, from the runs of reproductions/khan-spiking/run.sh.

python benchmarks/spiking.py OUT
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from covey.runs.folder import RunFolder

MODELS = ("deep-cnn", "spiking-cnn", "deep-lstm", "s-lstm")

Summary = dict[str, Any]


def spikes(summary: Summary) -> dict[str, Any]:
    """The figures of a model's spikes on the test data, if it has any."""
    return summary["scores"]["test"].get("spikes", {})


def rates(summary: Summary) -> str:
    """Each spiking layer's rate."""
    return ", ".join(f"{it['rate']:.0%}" for it in spikes(summary).get("layers", {}).values())


def figure(key: str, unit: float) -> Callable[[Summary], str]:
    """One of the figures of spikes, in some unit."""
    return lambda it: f"{spikes(it)[key] / unit:.3g}" if spikes(it) else ""


def accuracy(summary: Summary) -> str:
    """Of the final global model."""
    return f"{summary['metrics']['accuracy']:.4f}"


def personalised(summary: Summary) -> str:
    """Of each client's own model on its own test data, pooled."""
    return f"{summary['personalisation']['pooled']['personalised']:.4f}"


ROWS: list[tuple[str, str, Callable[[Summary], str]]] = [
    ("Accuracy", "all", accuracy),
    ("With 3 of 5 clients a round", "half", accuracy),
    ("With a client for each person", "people", accuracy),
    ("That, fine-tuned on each person", "people", personalised),
    ("Training, TFLOP", "all", lambda it: f"{it['cost']['flops'] / 1e12:.2f}"),
    ("Traffic, MB", "all", lambda it: f"{it['cost']['bytes'] / 1e6:.0f}"),
    ("Training energy, equation 2.18", "all", lambda it: f"{it['cost']['energy']:.1f}"),
    ("With 3 of 5 clients a round", "half", lambda it: f"{it['cost']['energy']:.1f}"),
    ("Spike rates", "all", rates),
    ("Synaptic operations a window, thousands", "all", figure("synaptic_operations", 1e3)),
    ("Multiply-adds left, millions", "all", figure("multiply_adds", 1e6)),
    ("Dense multiply-adds, millions", "all", figure("dense_multiply_adds", 1e6)),
    ("Prediction energy, µJ", "all", figure("microjoules", 1)),
    ("The same, dense", "all", figure("dense_microjoules", 1)),
]


def main() -> None:
    """Print the protocol's figures and a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    out = parser.parse_args().out

    def read(*parts: str) -> Summary:
        if not (summary := RunFolder(folder := out.joinpath(*parts)).summary()):
            parser.error(f"{folder} holds no finished run.")
        return summary

    whole = read("protocol")
    print(f"S-LSTM, {whole['rounds']} rounds: accuracy {accuracy(whole)}, rates {rates(whole)}\n")
    print(f"| | {' | '.join(MODELS)} |\n{'|---' * (len(MODELS) + 1)}|")
    for title, study, cell in ROWS:
        print(f"| {title} | {' | '.join(cell(read(study, model)) for model in MODELS)} |")


if __name__ == "__main__":
    main()
