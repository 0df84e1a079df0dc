"""Compiled recurrent layers and cells.

`layers` sends them to a torch `operation`, which loads the kernels of `passes` when first used.
"""
