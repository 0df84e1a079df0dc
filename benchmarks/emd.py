"""The speed of EMD denoising on one core, against EMD-signal doing the same work.

python benchmarks/emd.py
"""

from collections.abc import Callable
from functools import partial
from time import perf_counter

import numpy as np
from PyEMD import EMD

from covey.signal.emd import drop_modes

SIGNALS = 20
ALL_MODES = 32


def reference(signals: np.ndarray, modes: int) -> np.ndarray:
    """EMD-signal with its defaults, stopped after the modes that are dropped."""
    emd, kept = EMD(), []
    for signal in signals:
        emd.emd(signal, max_imf=modes)
        kept.append(emd.residue)
    return np.array(kept)


def timed(work: Callable[[], np.ndarray]) -> tuple[float, np.ndarray]:
    """The best of five times for one signal, in milliseconds, and the result."""
    times = []
    for _ in range(5):
        began = perf_counter()
        result = work()
        times.append(perf_counter() - began)
    return 1000 * min(times) / SIGNALS, result


def main() -> None:
    """Print a Markdown table."""
    began = perf_counter()
    drop_modes(np.zeros(8), 1)
    print(f"Compiling, or loading what was compiled: {perf_counter() - began:.1f} s\n")
    print("| Samples | Modes | EMD-signal (ms) | Covey (ms) | Times faster | Same result |")
    print("|---|---|---|---|---|---|")
    for length in (180, 2000):
        noise = np.random.default_rng(0).normal(size=(SIGNALS, length))
        signals = 10 + 3 * np.sin(np.arange(length) / 9) + noise
        for modes in (1, ALL_MODES):
            theirs, expected = timed(partial(reference, signals, modes))
            ours, found = timed(partial(drop_modes, signals, modes))
            same = np.isclose(found, expected, atol=1e-6).all(1).sum()
            print(
                f"| {length:,} | {'all' if modes == ALL_MODES else modes} | {theirs:.2f} | "
                f"{ours:.3f} | {theirs / ours:.0f} | {same} of {SIGNALS} |"
            )


if __name__ == "__main__":
    main()
