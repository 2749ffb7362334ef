"""Telling a local path from a URL."""

import os
import re

from calwatch.errors import InputError

# `Path` leaves one slash of the two. A single letter before the colon is a Windows drive.
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\]")


def refuse_url(path: str | os.PathLike[str]) -> None:
    """Otherwise s3://bucket/file would name a local folder called "s3:"."""
    if match := _URL.match(os.fspath(path)):
        raise InputError(
            f"{match[1]}:// URLs are not supported as files. Name a local path, and mount the"
            " storage there or copy the file with its own tool"
        )
