"""Reading HTML in tests: as text, and in a real browser."""

import shutil
from contextlib import contextmanager
from html.parser import HTMLParser

import pytest

from tests.servers import READ_TOKEN

MARKUP = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    r"$\frac{$",
    "{{7*7}}",
]


class Document(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._parts = [], []
        self.feed(html)
        self.text = " ".join("".join(self._parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._parts.append(" " * (tag not in ("b", "bdi")))

    def handle_data(self, data):
        self._parts.append("" if self.cdata_elem else data)

    @property
    def charts(self):
        return [given["aria-label"] for _, given in self.tags if given.get("class") == "chart"]


@contextmanager
def chromium():
    """A page that must end with no dialog, console message or failed request."""
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path) as browser,
    ):
        page = browser.new_page(
            viewport={"width": 1100, "height": 900},
            http_credentials={"username": "me", "password": READ_TOKEN},
        )
        faults = []
        for kind in ("console", "pageerror", "requestfailed"):
            page.on(kind, lambda fault: faults.append(str(fault)))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        yield page
        assert faults == []
