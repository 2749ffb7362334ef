"""The files under config/, against the programs that read them."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from calwatch.service.metrics.catalogue import FAMILIES, PREFIX
from tests.daemons import drifting
from tests.servers import READ_TOKEN, Alertmanager, Daemon, Prometheus, Webhook, binary, until

ROOT = Path(__file__).parents[2]
RULES = ROOT / "config/prometheus/rules.yml"


def promtool(*arguments):
    done = subprocess.run([binary("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_prometheus_config_loads_and_every_rule_has_a_passing_case(tmp_path):
    cases = RULES.with_name("rules_test.yml")
    shutil.copytree(RULES.parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "calwatch-token").write_text(READ_TOKEN)
    promtool("check", "config", tmp_path / "prometheus.yml")
    promtool("test", "rules", cases)
    alerts = set(re.findall(r"alert: (\w+)", RULES.read_text()))
    assert alerts == set(re.findall(r"alertname: (\w+)", cases.read_text()))


def test_the_rules_name_only_real_metrics_and_the_manual_names_them_all():
    assert set(re.findall(rf"\b{PREFIX}(\w+)", RULES.read_text())) <= set(FAMILIES)
    manual = (ROOT / "docs/metrics.md").read_text()
    assert not [name for name in FAMILIES if f"`{name}`" not in manual]
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert not [a for a in re.findall(r"alert: (\w+)", RULES.read_text()) if a not in runbook]


def test_every_dashboard_query_returns_data_from_prometheus_scraping_the_demo(cli, tmp_path):
    dashboard = json.loads((ROOT / "config/grafana/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless on ({label}) vector(1)")
    cli("demo")
    folder = tmp_path / "calwatch-demo"
    with Webhook() as hook:
        with (folder / "calwatch.toml").open("a") as config:
            config.write(f'\n[[alerts]]\nwebhook = "{hook.url}"\n')
        with Daemon(folder) as daemon, Prometheus(tmp_path, daemon, [RULES]) as prometheus:
            until(lambda: prometheus.query("calwatch_ready == 1"))
            for segment in ("all", "channel=web"):
                asked = [q.replace("$model", "loans").replace("$segment", segment) for q in queries]
                assert not [query for query in asked if not prometheus.query(query)]


def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "config/deploy/calwatch.service").read_text()
    installed = tmp_path / "calwatch.service"
    installed.write_text(unit.replace("/opt/calwatch/bin/calwatch", sys.executable))
    command = [binary("systemd-analyze"), "verify", installed]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "calwatch" in done.stderr) == (0, False), done.stderr


def test_the_container_files_name_only_what_exists(tmp_path):
    deploy = ROOT / "config/deploy"
    copied = re.findall(r"^COPY (?!--from)(.+) \S+$", (deploy / "Dockerfile").read_text(), re.M)
    assert all((ROOT / name).exists() for line in copied for name in line.split())
    compose = yaml.safe_load((deploy / "compose.yml").read_text())
    build = compose["services"]["calwatch"]["build"]
    assert (deploy / build["context"] / build["dockerfile"]).is_file()
    scraping = tmp_path / "prometheus.yml"
    scraping.write_text(compose["configs"]["prometheus"]["content"])
    promtool("check", "config", "--syntax-only", scraping)


def test_compose_passes_on_the_manuals_variables_and_gives_prometheus_no_write_token():
    compose = yaml.safe_load((ROOT / "config/deploy/compose.yml").read_text())
    documented = set(re.findall(r'"\$\{(\w+)\}"', (ROOT / "docs/alerts.md").read_text()))
    assert "SLACK_URL" in documented <= set(compose["services"]["calwatch"]["environment"])
    assert compose["secrets"] == {"token": {"environment": "CALWATCH_READ_TOKEN"}}


def test_the_dashboard_draws_a_gap_from_zero_and_only_a_healthy_state_in_green():
    panels = json.loads((ROOT / "config/grafana/dashboard.json").read_text())["panels"]
    (gaps,) = (panel for panel in panels if "by bucket" in panel["title"])
    assert gaps["type"] == "barchart"
    assert gaps["fieldConfig"]["defaults"]["custom"]["axisCenteredZero"]
    colours = panels[0]["fieldConfig"]
    assert colours["defaults"]["color"]["fixedColor"] == "red"
    assert {rule["matcher"]["options"] for rule in colours["overrides"]} == {
        "ok",
        "waiting",
        "warning",
    }


def test_one_drift_is_one_critical_alert_with_the_rules_and_a_route(site):
    other = {"predictions": "inbox/p*", "labels": "inbox/l*", "maturity": "1d", "repair": "off"}
    with Alertmanager(site.folder) as manager:
        route = {"alertmanager": manager.url, "models": ["m"]}
        site.configure({"alerts": [route], "models": {"other": other}}, repair="off")
        site.feed(*drifting())
        with Daemon(site.folder) as daemon, Prometheus(site.folder, daemon, [RULES]) as prometheus:
            until(lambda: daemon.metric("calwatch_open_incidents", kind="drift") == 2)
            both = 'count(calwatch_open_incidents{kind="drift"} offset 2s > 0) == 2'
            until(lambda: prometheus.query(both))
            by_rule = prometheus.query('ALERTS{severity="critical", alertstate="firing"}')
            by_route = until(lambda: manager.active(severity="critical"))
    assert [alert["metric"]["model"] for alert in by_rule] == ["other"]
    assert [alert["labels"]["model"] for alert in by_route] == ["m"]
