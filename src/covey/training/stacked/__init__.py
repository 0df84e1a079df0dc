"""Replay a recorded step for many clients at once, in torch. Start with `program`."""
