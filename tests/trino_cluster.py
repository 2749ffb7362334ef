"""A Trino coordinator and a worker on loopback, with a PostgreSQL database as catalog `pg`."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
from sqlalchemy import make_url

_JVM = """-Xmx{heap}G
-XX:+UseSerialGC
-XX:TieredStopAtLevel={tiers}
-XX:+ExitOnOutOfMemoryError
-Djdk.attach.allowAttachSelf=true
-Dcom.sun.management.jmxremote.host=127.0.0.1
-Dfile.encoding=UTF-8
"""


class Trino:
    def __init__(self, home, folder, postgres, gigabytes=1, brief=True):
        """`home` is the conda environment of trino-server. A `brief` cluster starts faster.

        `gigabytes` is the worker's heap, of which a query may take over half.
        """
        self.home, self.folder, self.postgres = Path(home), Path(folder), make_url(postgres)
        self.heaps, self.tiers = {"coordinator": 1, "worker": gigabytes}, 1 if brief else 4
        self.ports = {"coordinator": _free_port(), "worker": _free_port()}
        self.processes = {}
        self.url = f"trino://calwatch@127.0.0.1:{self.ports['coordinator']}/pg"

    def __enter__(self):
        try:
            self.start("coordinator", "worker")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for node in list(self.processes):
            self.kill(node)

    def start(self, *nodes):
        path = [self.home / "bin", Path(sys.executable).parent, os.environ["PATH"]]
        environment = os.environ | {"PATH": os.pathsep.join(map(str, path))}
        for node in nodes:
            folder = self._configure(node)
            command = [self.home / "opt/trino-server/bin/launcher", "run"]
            command += ["--etc-dir", folder / "etc", "--data-dir", folder]
            with (folder / "log").open("w") as log:
                self.processes[node] = subprocess.Popen(
                    command, env=environment, stdout=log, stderr=log
                )
        self._wait()

    def kill(self, node):
        process = self.processes.pop(node)
        process.kill()
        process.wait()

    def queries(self):
        return self._get("coordinator", "/v1/query")

    def _get(self, node, path):
        url, user = f"http://127.0.0.1:{self.ports[node]}{path}", {"X-Trino-User": "calwatch"}
        return httpx.get(url, headers=user, trust_env=False, timeout=30).json()

    def _wait(self):
        deadline = time.monotonic() + 600
        while time.monotonic() < deadline:
            for node, process in self.processes.items():
                assert process.poll() is None, (self.folder / node / "log").read_text()[-3000:]
            with suppress(httpx.HTTPError, ValueError):
                if not any(self._get(node, "/v1/info")["starting"] for node in self.ports):
                    return
            time.sleep(0.5)
        raise TimeoutError("Trino did not start")

    def _configure(self, node):
        folder, pg = self.folder / node, self.postgres
        config = {
            "coordinator": str(node == "coordinator").lower(),
            "http-server.http.port": self.ports[node],
            "http-server.log.enabled": "false",
            "discovery.uri": f"http://127.0.0.1:{self.ports['coordinator']}",
            "plugin.dir": folder / "plugins",
            "query.remote-task.max-error-duration": "5s",
            "task.concurrency": 2,
            "query.max-memory-per-node": f"{self.heaps[node] * 650}MB",
        }
        if node == "coordinator":
            config["node-scheduler.include-coordinator"] = "false"
            config["query-manager.required-workers"] = 1
        files = {
            "config.properties": config,
            "node.properties": {
                "node.environment": "test",
                "node.id": node,
                "node.bind-ip": "127.0.0.1",
                "node.internal-address": "127.0.0.1",
            },
            "catalog/pg.properties": {
                "connector.name": "postgresql",
                "connection-url": f"jdbc:postgresql://{pg.host}:{pg.port or 5432}/{pg.database}",
                "connection-user": pg.username,
                "connection-password": pg.password or "",
            },
        }
        (folder / "etc/catalog").mkdir(parents=True, exist_ok=True)
        (folder / "etc/jvm.config").write_text(_JVM.format(heap=self.heaps[node], tiers=self.tiers))
        for name, settings in files.items():
            (folder / "etc" / name).write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
        # Loading every plugin takes most of a minute.
        if not (folder / "plugins").exists():
            (folder / "plugins").mkdir()
            plugin = self.home / "opt/trino-server/plugin/postgresql"
            (folder / "plugins/postgresql").symlink_to(plugin)
        return folder


def _free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
