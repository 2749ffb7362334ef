"""The pages of a real daemon, whose model has drifted and has a challenger that waits."""

import shutil
import subprocess
import sys

import pandas as pd
import pytest

from calwatch.cli.demo import lender
from calwatch.core.times import DAY, clock
from tests.documents import MARKUP, Document, chromium
from tests.servers import Daemon

CONFIG = """
[models."new model"]
maturity = "1d"

[models.loans]
predictions = "predictions.csv"
labels = "labels.csv"
certificates = "certificates.jsonl"
maturity = "30d"
period = "7d"
segments = ["channel", "note"]
money = { cost = 500 }
repair = "approve"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    lender.write(folder, clock() // DAY * DAY)
    predictions = pd.read_csv(folder / "predictions.csv")
    predictions["note"] = [MARKUP[i % len(MARKUP)] for i in range(len(predictions))]
    predictions.to_csv(folder / "predictions.csv", index=False)
    (folder / "calwatch.toml").write_text(CONFIG)
    subprocess.run([sys.executable, "-m", "calwatch", "run", "--once"], cwd=folder, check=True)
    return folder


@pytest.fixture
def daemon(folder, tmp_path):
    with Daemon(shutil.copytree(folder, tmp_path / "site")) as daemon:
        yield daemon.ready()


def test_a_visitor_follows_a_drift_to_its_repair_and_a_broken_plan(daemon, cli):
    with chromium() as page:
        page.goto(daemon.url)
        assert page.inner_text("h1") == "1 of 2 models needs attention."
        page.click("text=See the incident")
        assert page.inner_text("h1") == "Drift, still open"
        assert page.locator(".cards .tag").first.inner_text() == "Too low"

        page.click("header >> text=loans")
        names = page.locator(".map th[scope]").all_inner_texts()
        assert {f"note = {name}" for name in MARKUP} <= set(names)
        assert page.locator("script, img").count() == 0

        page.click("text=See its evidence")
        assert "60 newly invalid" in page.inner_text("main")
        command = page.inner_text("p:has-text('To put it in force') code").split()
        cli(*command[1:], "-c", "site/calwatch.toml", "--why", MARKUP[0])
        page.reload()
        assert "No challenger waits" in page.inner_text("h1")
        assert MARKUP[0] in page.inner_text("table")
        page.click("td.when a")
        assert page.locator("[aria-label='The calibrator: before and after']").is_visible()

        page.click("header >> text=Certificates")
        for subject, answer in (
            (MARKUP[1], f"id “{MARKUP[1]}”"),
            ("applicant-1001", "no longer holds"),
        ):
            page.fill("#subject", subject)
            with page.expect_navigation():
                page.click("button")
            assert answer in page.inner_text("main")
        assert page.locator("table .tag").all_inner_texts() == ["Invalid", "Valid"]


def test_every_link_leads_to_a_page_that_allows_no_script(daemon):
    seen, waiting = set(), {daemon.http.base_url.join("/")}
    while waiting:
        seen.add(url := waiting.pop())
        answer = daemon.http.get(url).raise_for_status()
        policy = answer.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert "unsafe" not in policy
        links = [given["href"] for tag, given in Document(answer.text).tags if tag == "a"]
        assert not any(link.startswith("/") for link in links)  # or a proxy's prefix would be lost
        waiting |= {url.join(link) for link in links} - seen
    assert {"/models/new model/calibrators", "/models/loans/report"} <= {url.path for url in seen}
    for path in ("/models/<b>", "/incidents/0"):
        answer = daemon.http.get(path)
        assert (answer.status_code, "“<b>" in answer.text) == (404, False)
    assert daemon.http.post("/models/loans").status_code == 405
