"""An estimate of training's energy, from stated constants (Khan, equation 2.18)."""

ALPHA = 0.003
"""Per second of computing."""
BETA = 0.0001
"""Per kilobyte sent."""


def estimate(seconds: float, kilobytes: float) -> float:
    """The energy of so much computing and traffic, in the thesis's unit."""
    return ALPHA * seconds + BETA * kilobytes
