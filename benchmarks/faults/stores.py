"""Stores to hurt: in a folder of their own, which may be a small disk."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.servers import Postgres


@dataclass(frozen=True)
class Target:
    url: str
    disk: Path
    server: Postgres | None = None

    @contextmanager
    def full(self) -> Iterator[None]:
        """Take every free byte of a small disk, for a while."""
        assert self.disk.is_mount(), "only a disk of the harness's own may be filled"
        ballast = self.disk / "ballast"
        with ballast.open("wb", buffering=0) as file, suppress(OSError):
            while True:
                file.write(bytes(2**16))
        try:
            yield
        finally:
            ballast.unlink()


@contextmanager
def target(kind: str, small_disk: bool = False) -> Iterator[Target]:
    """A small disk is a tmpfs, and mounting one needs root."""
    with TemporaryDirectory(prefix="calwatch-faults-") as name:
        disk = Path(name)
        disk.chmod(0o755)
        if small_disk:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=160m", "tmpfs", disk], check=True)
        try:
            if kind == "sqlite":
                yield Target(f"sqlite:///{disk}/calwatch.db", disk)
            else:
                with Postgres(disk) as server:
                    yield Target(server.store_url, disk, server)
        finally:
            if small_disk:
                subprocess.run(["umount", "--lazy", disk], check=True)
