"""Replay a recorded step in compiled code on a CPU.

`choice` decides, and is the only module that is imported without Numba. `runner` records the step
through `rewrites`, `lowering` and `assembler` turn it into a `routine`, and `machine` runs that.
"""
