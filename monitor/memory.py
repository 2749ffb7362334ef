"""Keeping the daemon's peak memory at that of its largest job, and not the sum of them."""

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

_room = threading.Lock()
# glibc keeps what a thread frees for that same thread, unless it is told to give it back.
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


@contextmanager
def heavy_work() -> Iterator[None]:
    """One such job runs at a time, and returns its memory to the system when it ends."""
    with _room:
        try:
            yield
        finally:
            pa.default_memory_pool().release_unused()
            if _trim:
                _trim(0)
