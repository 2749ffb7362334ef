"""The daemon from its start to its signal."""

import atexit
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from calwatch.config import Config
from calwatch.config.service import Address
from calwatch.errors import InputError
from calwatch.service import logs
from calwatch.service.api import Access, create_app
from calwatch.service.daemon.jobs import Jobs
from calwatch.service.daemon.listening import WebServer, bind
from calwatch.service.memory import configure_allocators
from calwatch.store import Store

log = logging.getLogger(__name__)

_TICK = 0.1
_GRACE = 2.0
"""Seconds that work in hand gets to end, after a signal."""


def serve(config: Config, listen: str | None = None) -> None:
    """Run until SIGTERM or SIGINT. Call it from the main thread; `listen` is HOST:PORT."""
    configure_allocators()
    try:
        address = Address.parse(listen) if listen else config.listen
    except ValueError as error:
        raise InputError(f"--listen: {error}") from None
    logs.hide_secrets(config)
    access = Access.from_environment()
    with (
        logs.to_stderr(),
        bind(address, access.has_token) as listener,
        Store(config.store) as store,
    ):
        address = Address(*listener.getsockname()[:2])
        jobs = Jobs(store, config)
        web = WebServer(create_app(store, config, access, jobs.exposition, jobs.health), listener)
        jobs.lead()
        jobs.observe()
        with _signals() as received:
            jobs.schedule.start()
            web.thread.start()
            about = {
                "url": f"http://{address}",
                "store": store.name,
                "leader": jobs.health.leading,
            }
            log.info("listening", extra=about)
            try:
                while not received and web.thread.is_alive():
                    jobs.schedule.tend()
                    time.sleep(_TICK)
            finally:
                _stop(jobs, web, exit_code=0 if received else 1)
            if not received:
                raise RuntimeError("the HTTP server has died")


def _stop(jobs: Jobs, web: WebServer, exit_code: int) -> None:
    jobs.schedule.stop()
    web.stop()
    if _within(_GRACE, lambda: not jobs.busy and not web.thread.is_alive()):
        jobs.leadership.release()
        log.info("stopped")
        return
    # A thread cannot be interrupted, and need not be: the store rolls back what is uncommitted.
    log.info("stopped, leaving unfinished work to the next start")
    atexit._run_exitfuncs()  # removes its temporary folders
    os._exit(exit_code)


def _within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_TICK / 5)
    return True


@contextmanager
def _signals() -> Iterator[list[int]]:
    """The handler only takes a note, as it may run while the main thread holds any lock."""
    received: list[int] = []
    before = {
        number: signal.signal(number, lambda number, frame: received.append(number))
        for number in (signal.SIGTERM, signal.SIGINT)
    }
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
