"""Real servers for tests, each on a free loopback port and gone when its `with` block ends."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

TOKEN, READ_TOKEN = "token-for-tests-only", "read-token-for-tests-only"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """Wait for `condition()` to be true, and return it. A server that is not up counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(httpx.TransportError):
            if found := condition():
                return found
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)


def binary(*names):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    found = next(filter(None, (shutil.which(name, path=path) for name in names)), None)
    return found or pytest.skip(f"{names[0]} is not on PATH")


class Server:
    """A child process. It can be stopped and started again, on the same port."""

    probe = "/-/ready"
    stop_signal = signal.SIGTERM

    def __init__(self, folder, argv, port, **options):
        self.argv, self.port, self.options = [*map(str, argv)], port, options
        self.url = f"http://127.0.0.1:{port}"
        self.log_path = Path(folder) / f"{type(self).__name__.lower()}-{port}.log"
        self.process = None

    def __enter__(self):
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False, verify=False)
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception):
        self.stop()
        self.http.close()

    @property
    def log(self):
        return self.log_path.read_text()

    def start(self, wait=True):
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(self.argv, stdout=log, stderr=log, **self.options)
        if wait:
            until(lambda: self.process.poll() is not None or self.answers())
            assert self.process.poll() is None, self.log
        return self

    def answers(self):
        return self.http.get(self.probe).is_success

    def stop(self, how=None):
        """Send a signal, and return the exit code."""
        if self.process is None:
            return None
        self.process.send_signal(how or self.stop_signal)
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()

    def kill(self):
        return self.stop(signal.SIGKILL)


class Daemon(Server):
    """`calwatch run` on the calwatch.toml in `folder`. Its `http` client carries the token."""

    probe = "/healthz"

    def __init__(self, folder, env=None, launcher=("-m", "calwatch")):
        port = free_port()
        argv = [sys.executable, *launcher, "run", "--listen", f"127.0.0.1:{port}"]
        env = (
            os.environ | {"CALWATCH_TOKEN": TOKEN, "CALWATCH_READ_TOKEN": READ_TOKEN} | (env or {})
        )
        super().__init__(folder, argv, port, cwd=folder, env=env)

    def __enter__(self):
        super().__enter__().http.headers["Authorization"] = f"Bearer {TOKEN}"
        return self

    def ready(self):
        until(lambda: self.http.get("/readyz").is_success)
        return self

    def metric(self, name, **labels):
        """The sum of the samples that have these labels, or None if there are none."""
        return metric(self.http.get("/metrics").text, name, **labels)


def metric(text, name, **labels):
    from prometheus_client.parser import text_string_to_metric_families

    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    values = [s.value for s in samples if s.name == name and labels.items() <= s.labels.items()]
    return sum(values) if values else None


class Postgres(Server):
    """A cluster of its own, which a test may stop or restart. Its address is `store_url`."""

    stop_signal = signal.SIGINT  # a fast shutdown; SIGQUIT is as abrupt as a crash

    def __init__(self, parent=None):
        initdb, postgres, port = binary("initdb"), binary("postgres"), free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="calwatch-postgres-", dir=parent))
        options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            options["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        setup = [initdb, "-D", "data", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(setup, check=True, capture_output=True, **options)
        argv = [postgres, "-D", "data", "-p", port, "-h", "127.0.0.1", "-k", ""]
        super().__init__(self.folder, argv, port, **options)
        self.store_url = f"postgresql://postgres@127.0.0.1:{port}/postgres"

    def __exit__(self, *exception):
        super().__exit__()
        shutil.rmtree(self.folder)

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError), psycopg.connect(self.store_url):
            return True
        return False


class MariaDB(Server):
    """A server of its own, five and a half hours east of UTC. Its `root` has no password."""

    def __init__(self):
        install, server, port = binary("mariadb-install-db"), binary("mariadbd"), free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="calwatch-mariadb-"))
        options = ["--no-defaults", f"--datadir={self.folder}/data", "--innodb-log-file-size=4M"]
        options += ["--user=root"] if os.geteuid() == 0 else []
        setup = [install, *options, "--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run(setup, check=True, capture_output=True)
        options += ["--bind-address=127.0.0.1", f"--port={port}", f"--socket={self.folder}/socket"]
        options += ["--default-time-zone=+05:30", "--character-set-server=utf8mb4"]
        super().__init__(self.folder, [server, *options], port)

    def __exit__(self, *exception):
        super().__exit__()
        shutil.rmtree(self.folder)

    def connect(self, **options):
        import pymysql

        return pymysql.connect(host="127.0.0.1", port=self.port, user="root", **options)

    def answers(self):
        import pymysql

        with suppress(pymysql.OperationalError), self.connect():
            return True
        return False

    def new_database(self):
        name = f"calwatch_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.cursor().execute(f"CREATE DATABASE {name}")
        return f"mysql+pymysql://root@127.0.0.1:{self.port}/{name}"


class Nginx(Server):
    """It stands before `upstream` with a plain `proxy_pass`, and any further `directives`."""

    probe = "/healthz"

    def __init__(self, folder, upstream, directives=""):
        port, config = free_port(), Path(folder) / "nginx.conf"
        buffers = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        config.write_text(f"""
            daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {" ".join(f"{name}_temp_path {name};" for name in buffers)}
                server {{
                    listen 127.0.0.1:{port};
                    location / {{ proxy_pass {upstream}; {directives} }}
                }}
            }}""")
        argv = [binary("nginx"), "-p", folder, "-c", config, "-e", "stderr"]
        super().__init__(folder, argv, port)


class Alertmanager(Server):
    """It forgets an alert that has no end time after `resolve_timeout`."""

    def __init__(self, folder, resolve_timeout="1s"):
        port, config = free_port(), Path(folder) / "alertmanager.yml"
        settings = {
            "global": {"resolve_timeout": resolve_timeout},
            "route": {"receiver": "nobody"},
            "receivers": [{"name": "nobody"}],
        }
        config.write_text(json.dumps(settings))
        argv = [
            binary("prometheus-alertmanager", "alertmanager"),
            f"--config.file={config}",
            f"--storage.path={folder}/alertmanager",
            f"--web.listen-address=127.0.0.1:{port}",
            "--cluster.listen-address=",
        ]
        super().__init__(folder, argv, port)

    def active(self, **labels):
        alerts = self.http.get("/api/v2/alerts").json()
        return [alert for alert in alerts if labels.items() <= alert["labels"].items()]


class Prometheus(Server):
    """It scrapes one daemon every second, as the job `calwatch`."""

    def __init__(self, folder, daemon, rules=()):
        port, config = free_port(), Path(folder) / "prometheus.yml"
        targets = [{"targets": [f"127.0.0.1:{daemon.port}"]}]
        job = {"job_name": "calwatch", "authorization": {"credentials": READ_TOKEN}}
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [*map(str, rules)],
            "scrape_configs": [job | {"static_configs": targets}],
        }
        config.write_text(json.dumps(settings))
        argv = [
            binary("prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder}/prometheus",
            f"--web.listen-address=127.0.0.1:{port}",
        ]
        super().__init__(folder, argv, port)

    def query(self, expression):
        answer = self.http.get("/api/v1/query", params={"query": expression}).json()
        assert answer["status"] == "success", answer
        return answer["data"]["result"]


@dataclass(frozen=True)
class Post:
    path: str
    headers: Message
    content: bytes

    @property
    def json(self):
        return json.loads(self.content)


class Webhook:
    """Keeps every post in `posts`, and those that it answered with a success in `accepted`.

    `answer` takes a Post and gives the status; replace it to play a failing or slow receiver.
    """

    def __init__(self, answer=lambda post: 200, reply=b""):
        self.answer, self.posts, self.accepted = answer, [], []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                length = int(self.headers["Content-Length"])
                post = Post(self.path, self.headers, self.rfile.read(length))
                if len(post.content) < length:  # the sender was killed
                    return
                hook.posts.append(post)
                if (status := hook.answer(post)) < 300:
                    hook.accepted.append(post)
                with suppress(ConnectionError):
                    self.send_response(status)
                    self.send_header("Content-Length", str(len(reply)))
                    self.end_headers()
                    self.wfile.write(reply)

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self.server.server_port
        self.url = f"http://127.0.0.1:{self.port}/hook"

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.server.shutdown()
        self.server.server_close()

    @property
    def events(self):
        return [post.json for post in self.accepted]
