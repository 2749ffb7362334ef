"""Keeping the daemon's peak memory at that of its largest job, and not the sum of them."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_room = threading.Lock()
# glibc keeps what a thread frees for that same thread, unless it is told to give it back.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_trim = getattr(_libc, "malloc_trim", None)
_M_ARENA_MAX = -8


def configure_allocators() -> None:
    """Have threads and libraries share two heaps, so that each can reuse what another frees.

    Call it before pyarrow is imported and before any thread is started.
    """
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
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
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    if _trim:
        _trim(0)
