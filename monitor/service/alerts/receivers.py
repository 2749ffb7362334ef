"""The four ways to hand a message over. No error quotes an address, which may be a secret."""

import hashlib
import hmac
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from ssl import SSLContext
from typing import Any, Protocol
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from calwatch.config import Route
from calwatch.config.alerts import Command
from calwatch.config.values import Secret
from calwatch.core.times import SECOND, clock
from calwatch.errors import CalwatchError, ConfigError
from calwatch.service.alerts.alertmanager import alert
from calwatch.service.alerts.messages import Message
from calwatch.service.logs import TOKEN_VARIABLES, scrub

_PAGE_KEYS = ("dedup", "entity_id", "alias")
"""What Apprise's paging services call the key of a page: most, Splunk, and Opsgenie with Jira."""


class DeliveryError(CalwatchError):
    """The receiver did not take the message."""


class Receiver(Protocol):
    def send(self, message: Message) -> None: ...


def receiver_of(route: Route) -> Receiver:
    """A route that could never work is a ConfigError here, before anything is at stake."""
    seconds = route.timeout / SECOND
    if route.webhook:
        return Webhook(route.webhook, route.secret, seconds)
    if route.alertmanager:
        return Alertmanager(route.alertmanager, seconds)
    if route.apprise:
        return Apprise(route.apprise, seconds)
    assert route.command
    return Program(route.command, seconds)


class Webhook:
    def __init__(self, url: Secret, secret: Secret | None, seconds: float) -> None:
        self._url, self._seconds = _http_url(url), seconds
        self._key = secret.reveal().encode() if secret else None
        if self._key == b"":
            raise ConfigError("its `secret` is empty in the environment")

    def send(self, message: Message) -> None:
        body = _json(message)
        headers = {"Idempotency-Key": message.event.id}
        if self._key:
            signature = hmac.new(self._key, body, hashlib.sha256).hexdigest()
            headers["X-Calwatch-Signature"] = f"sha256={signature}"
        _post(self._url, body, headers, self._seconds)


class Alertmanager:
    def __init__(self, url: Secret, seconds: float) -> None:
        parts = urlsplit(_http_url(url))
        base = parts.path.rstrip("/").removesuffix("/api/v2/alerts")
        self._url, self._seconds = parts._replace(path=f"{base}/api/v2/alerts").geturl(), seconds

    def send(self, message: Message) -> None:
        self.send_all([message])

    def send_all(self, messages: Sequence[Message]) -> None:
        alerts = [alert(message, clock()) for message in messages]
        _post(self._url, json.dumps(alerts).encode(), {}, self._seconds)


class Apprise:
    """A service that pages is given the incident's id as its key, so that a resolution ends it."""

    def __init__(self, url: Secret, seconds: float) -> None:
        import apprise

        self._url, self._seconds = url.reveal().strip(), seconds
        if not (services := list(apprise.Apprise(self._url))):
            raise ConfigError("Apprise does not understand its URL; try it with `apprise -vv`")
        self._key_option = next((k for k in _PAGE_KEYS if k in services[0].template_args), None)

    def send(self, message: Message) -> None:
        if message.opening:
            self._notify(message, "success")
        elif message.severity != "info" or not self._key_option:
            self._notify(message, "failure" if message.severity == "critical" else message.severity)
        elif message.event.cause == "test":
            self._notify(message, "warning")
            self._notify(message, "success")
        # Other news asks nothing of anyone, and as a page it would never be closed.

    def url_for(self, message: Message) -> str:
        """The URL, with our options wherever it does not set them itself."""
        options: dict[str, object] = {"cto": self._seconds, "rto": self._seconds}
        if self._key_option:
            options |= {"action": "map", self._key_option: (message.opening or message.event).id}
        given = parse_qs(self._url.partition("?")[2].lower())
        added = urlencode({name: value for name, value in options.items() if name not in given})
        return f"{self._url}{'&' if '?' in self._url else '?'}{added}"

    def _notify(self, message: Message, kind: str) -> None:
        import apprise

        services: Any = apprise.Apprise(self.url_for(message))
        if kind == "success" and self._key_option == "alias" and services[0].action == "map":
            delivered = _close_by_alias(services[0], message.body)
        else:
            # The format is said outright, so that services which read HTML get names escaped.
            text = apprise.NotifyFormat.TEXT
            delivered = bool(
                services.notify(message.body, message.title, apprise.NotifyType(kind), text)
            )
        if not delivered:
            raise DeliveryError("the service did not take it; `apprise -vv` on its URL says why")


def _close_by_alias(service: Any, note: str) -> bool:
    """On Opsgenie and Jira, Apprise closes only the alerts that the same process has opened."""
    import requests
    from apprise.plugins.jira import JIRA_API_LOOKUP, NotifyJira
    from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP

    regions = JIRA_API_LOOKUP if isinstance(service, NotifyJira) else OPSGENIE_API_LOOKUP
    url = f"{regions[service.region_name]}/{quote(service.alias, safe='')}/close"
    closed, _ = service._fetch(requests.post, url, {"note": note}, {"identifierType": "alias"})
    return bool(closed)


class Program:
    """It gets the event on standard input and in its environment, never on its command line."""

    def __init__(self, command: Command, seconds: float) -> None:
        self._command, self._seconds = command, seconds

    def send(self, message: Message) -> None:
        try:
            process = subprocess.Popen(
                self._command.argv,
                cwd=self._command.folder,
                env=_environment(message),
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                # What it prints may hold secrets unknown to us: for a person, not for a log.
                stderr=None if sys.stderr.isatty() else subprocess.DEVNULL,
                start_new_session=True,
            )
        except OSError as error:
            raise DeliveryError(f"the command could not start: {error.strerror}") from None
        with process:
            try:
                process.communicate(_json(message) + b"\n", self._seconds)
            except subprocess.TimeoutExpired:
                if hasattr(os, "killpg"):
                    os.killpg(process.pid, signal.SIGKILL)
                else:  # Windows has no process groups to signal
                    process.kill()
                raise DeliveryError(f"the command did not end in {self._seconds:g} s") from None
        if process.returncode:
            raise DeliveryError(f"the command ended with exit code {process.returncode}")


def _json(message: Message) -> bytes:
    link = {"link": message.link} if message.link else {}
    return json.dumps(message.event.to_dict() | link).encode()


def _environment(message: Message) -> dict[str, str]:
    event = message.event
    told = {
        "CALWATCH_EVENT": event.id,
        "CALWATCH_MODEL": event.model,
        "CALWATCH_KIND": event.kind,
        "CALWATCH_TITLE": message.title,
        "CALWATCH_MESSAGE": message.body,
    }
    inherited = {name: value for name, value in os.environ.items() if name not in TOKEN_VARIABLES}
    return inherited | {name: value.replace("\0", "") for name, value in told.items()}


def _http_url(secret: Secret) -> str:
    url = secret.reveal().strip()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError("its address is not a URL such as https://example.com/hook")


def _post(url: str, body: bytes, headers: Mapping[str, str], seconds: float) -> None:
    import httpx

    headers = {"Content-Type": "application/json", "User-Agent": "calwatch", **headers}
    try:
        # Streamed, so that an endless answer is never read. Redirects are not followed.
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=seconds, verify=_tls_context()
        ) as answer:
            status = answer.status_code
    except httpx.TimeoutException:
        raise DeliveryError(f"it did not answer in {seconds:g} s") from None
    except httpx.NetworkError as error:
        raise DeliveryError(f"it cannot be reached: {scrub(str(error))}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise DeliveryError(f"the request failed ({type(error).__name__})") from None
    if not httpx.codes.is_success(status):
        raise DeliveryError(f"it answered {status} {httpx.codes.get_reason_phrase(status)}".strip())


@cache
def _tls_context() -> SSLContext:
    import httpx

    return httpx.create_ssl_context()
