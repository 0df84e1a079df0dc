"""Real servers and devices, each in a process of its own, for `devices.py`."""
