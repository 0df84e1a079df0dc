"""Run a recorded step in compiled code on a CPU. Only `choice` is imported without Numba."""
