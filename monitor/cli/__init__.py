"""The `calwatch` command."""

import atexit
import gc
import importlib
import io
import pkgutil
import sys

from calwatch.cli import commands
from calwatch.cli.app import app
from calwatch.errors import CalwatchError

for _module in pkgutil.iter_modules(commands.__path__):
    importlib.import_module(f"{commands.__name__}.{_module.name}")


def main() -> None:
    gc.set_threshold(50_000)  # at the default 700, collections take a tenth of a short command
    atexit.register(gc.freeze)  # or the interpreter searches every module for cycles as it exits
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="calwatch")
    except CalwatchError as error:
        print(f"calwatch: {error}", file=sys.stderr)
        sys.exit(2)
