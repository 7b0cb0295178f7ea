"""Sets up memory management for a process that does nothing but collect. The defaults cost a fifth of its CPU time."""

from __future__ import annotations

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune_memory() -> None:
    # Python looks for cycles every 700 objects, and a request makes thousands that need no looking at.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
    # glibc hands each request's buffers back to the kernel, and the next request then faults them in again.
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 4 * 2**20)
        libc.mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)
