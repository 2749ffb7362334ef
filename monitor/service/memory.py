"""Keeping the daemon's peak memory at that of its largest job, and not the sum of them."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_room = threading.Lock()
# glibc keeps what a thread frees for that same thread, unless it is told to give it back.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)
_M_ARENA_MAX = -8


def share_heap() -> None:
    """Have threads share two heaps, and so what they free. Call it before any is started."""
    if _libc and _trim:
        _libc.mallopt(_M_ARENA_MAX, 2)


@contextmanager
def heavy_work() -> Iterator[None]:
    """One such job runs at a time, and returns its memory to the system when it ends."""
    with _room:
        try:
            yield
        finally:
            release_memory()


def release_memory() -> None:
    pa.default_memory_pool().release_unused()
    if _trim:
        _trim(0)
