"""Compiled convolutions, fused with the norm, pooling and rectifier that follow them.

`chains` and `links` find them in a `forward`, and `blocks` runs each as a torch operation. Numba is
loaded only then: `passes` writes `programs` of `instructions`, by `direct` or `winograd`.
"""
