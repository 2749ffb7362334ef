"""The long-running process: cycles, alerts, metrics and the HTTP API."""

from calwatch.service.daemon.process import serve

__all__ = ["serve"]
