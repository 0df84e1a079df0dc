"""Messages against holding the last value, the δ that saves 95%, and the eigenvalue error.

python benchmarks/filtering.py DIR      # which holds forth_trace and cgm
"""

import argparse
from pathlib import Path

import numpy as np

from covey import filtering
from covey.filtering import comparing, recordings
from covey.filtering.columns import Layout

SETS = {
    "forth_trace": ("forth_trace", Layout(["2-7"])),
    "forth_trace, with its magnetometer": ("forth_trace", Layout(["2-10"])),
    "cgm, Hall": ("cgm/example_data_hall.csv", Layout(["gl"], "id")),
    "cgm, Johns Hopkins": ("cgm/example_data_5_subject.csv", Layout(["gl"], "id")),
}


def share(result):
    """The mean over streams of the share of samples sent."""
    return np.mean([it.mean(axis=0) for it in result.sent.values()])


def messages(name, streams):
    for delta in (0.25, 0.5, 1.0, 1.5):

        def at(delta=delta, **options):
            return filtering.replay(streams, delta, deviations=True, **options)

        hold, ours, delayed = at(predictors=["hold"], share=0), at(), at(delay=1)
        print(
            f"{name}, δ {delta}: hold {share(hold):.3f}, ours {share(ours):.3f} "
            f"({share(ours) / share(hold) - 1:+.1%}; "
            f"in all {ours.messages / hold.messages - 1:+.1%}; "
            f"bytes {ours.bytes / hold.bytes - 1:+.0%}; "
            f"heartbeats {ours.total.heartbeats / ours.samples:.4f}), "
            f"with a delay of 1 {share(delayed):.3f} ({share(delayed) / share(hold) - 1:+.1%}), "
            f"outside δ {ours.errors['outside_delta'] + delayed.errors['outside_delta']}"
        )


def saving(name, streams):
    delta, there = comparing.search(
        lambda delta: filtering.replay(streams, delta, deviations=True), precision=1.01
    )
    print(
        f"{name} saves 95% at δ {delta:.2f}: RMS error {there.errors['rms_error']:.2f}, "
        f"agreement {there.agreement['agreement']:.3f}, F1 {there.agreement['f1']:.2f}"
    )


def tolerances(name, streams):
    for deviations in (False, True):
        for asked in (0.001, 0.01, 0.1):
            result = filtering.replay(streams, tolerance=asked, deviations=deviations)
            over = sum(it > asked for it in result.window_errors)
            print(
                f"{name}, tolerance {asked}{' in deviations' * deviations}: "
                f"achieved {result.eigenvalue_error:.2g}, {over} of {len(result.window_errors)} "
                f"windows over, the worst {max(result.window_errors):.2g}; {share(result):.3f} sent"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    arguments = parser.parse_args()
    for name, (path, layout) in SETS.items():
        streams = recordings.read(arguments.data / path, layout).streams
        for measure in (messages, saving, tolerances):
            measure(name, streams)
