"""Compiled CPU kernels. Numba is slow to import, so their modules are imported when first used."""
