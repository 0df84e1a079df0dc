"""Set a process up for training, and put it back afterwards."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from covey.errors import CoveyError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def resolve_device(setting: str) -> str:
    """The device to use, with its number if it is a GPU."""
    available = torch.cuda.device_count() if setting != "cpu" else 0
    if setting == "cpu" or (setting == "auto" and not available):
        return "cpu"
    number = int(setting.partition(":")[2] or 0)
    if number >= available:
        raise CoveyError(f"device is {setting!r}, but torch finds {available} GPUs. Use 'cpu'.")
    return f"cuda:{number}"


@contextmanager
def tuned(threads: int, device: str) -> Iterator[None]:
    """Use so many threads and repeatable float32 kernels, and spare the caller's random state."""
    _keep_freed_memory()
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with (
            torch.random.fork_rng(devices=[] if device == "cpu" else [torch.device(device)]),
            torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        ):
            yield
    finally:
        torch.set_num_threads(before)


def return_freed_memory() -> None:
    """Have glibc give the kernel what is free in the middle of the heap too."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and each step would fault them in again."""
    if libc := _glibc():
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
