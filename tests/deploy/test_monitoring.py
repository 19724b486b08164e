"""The alert rules and the dashboard, against a real Prometheus that scrapes a real daemon."""

import itertools
import json
import math
import re
import shutil
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager

import psutil
import pytest

from tests.board.test_sensors import RASPBERRY_PI, write_tree
from tests.daemon import PATIENCE, Daemon, wait_for
from tests.models import colour_model, picture
from tests.support import ROOT, program

PROMETHEUS = ROOT / "deploy/prometheus"
RULES = (PROMETHEUS / "alerts.yml").read_text()
DASHBOARD = json.loads((ROOT / "deploy/grafana/edged.json").read_text())
QUERIES = {
    f"{panel['title']} {target['refId']}": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}
# What Grafana puts in place of the variables.
EVERYTHING = {"job": "edged", "instance": ".*", "model": ".*", "__rate_interval": "5m"}
ONE_OF_EACH = EVERYTHING | {"instance": "this-board", "model": "colours"}


class Prometheus:
    def __init__(self, address):
        self.address = address

    def ask(self, route, **parameters):
        url = f"http://{self.address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        with urllib.request.urlopen(url, timeout=PATIENCE) as response:
            return json.load(response)["data"]

    def query(self, expression, variables=EVERYTHING):
        filled = re.sub(r"\$(\w+)", lambda match: variables[match[1]], expression)
        return self.ask("query", query=filled)["result"]

    def rules(self):
        return [rule for group in self.ask("rules")["groups"] for rule in group["rules"]]


@contextmanager
def scraping(daemon, home):
    """Runs the example configuration, with only the daemon's port and the pace changed."""
    example = (PROMETHEUS / "prometheus.yml").read_text()
    (home / "prometheus.yml").write_text(example.replace("127.0.0.1:8051", daemon.http).replace("15s", "1s"))
    shutil.copy(PROMETHEUS / "alerts.yml", home)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    log = home / "prometheus.log"
    with log.open("wb") as file:
        process = subprocess.Popen([program("prometheus", "prometheus"), *flags], cwd=home, stderr=file)
    try:
        wait_for(lambda: "Server is ready" in log.read_text() or process.poll() is not None, "Prometheus")
        assert process.poll() is None, log.read_text()
        yield Prometheus(address)
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    home = tmp_path_factory.mktemp("daemon")
    colour_model(home / "served/colours.tflite")
    (home / "served/broken.tflite").write_text("<html>")
    sysfs = write_tree(home / "sys", RASPBERRY_PI)
    with Daemon(home / "served", "--memory", "400M", home=home, EDGED_SYSFS=sysfs) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def prometheus(daemon, tmp_path_factory):
    with scraping(daemon, tmp_path_factory.mktemp("prometheus")) as prometheus:

        def has_seen_traffic():
            daemon.client.classify(picture("red"), model="colours")
            time.sleep(0.1)
            return prometheus.query("code:edged_inference_requests:rate5m > 0")

        wait_for(has_seen_traffic, "the rules to record a rate")
        wait_for(lambda: prometheus.query('ALERTS{alertstate="firing"}'), "the weak supply to be noticed")
        yield prometheus


def promtool(*arguments, stdin=None):
    command = [program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, cwd=PROMETHEUS, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_accepts_the_configuration_and_its_rules():
    promtool("check", "config", "prometheus.yml")


def test_every_alert_passes_a_promtool_test():
    promtool("test", "rules", "alerts_test.yml")
    tested = re.findall(r"- alertname: (\w+)", (PROMETHEUS / "alerts_test.yml").read_text())
    assert set(tested) == set(re.findall(r"alert: (\w+)", RULES))


def test_promtool_accepts_the_daemons_metrics(daemon):
    promtool("check", "metrics", stdin=daemon.get("/metrics")[1])


@pytest.mark.parametrize("name", QUERIES)
def test_a_dashboard_query_returns_data(prometheus, name):
    for variables in (EVERYTHING, ONE_OF_EACH):
        values = [float(series["value"][1]) for series in prometheus.query(QUERIES[name], variables)]
        assert values and all(map(math.isfinite, values))
    assert not prometheus.query(QUERIES[name], EVERYTHING | {"instance": "another-board"})


def test_the_dashboards_variables_offer_the_board_and_its_models(prometheus):
    offered = {}
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            offered[variable["name"]] = {series["metric"][label] for series in prometheus.query(selector)}
    assert offered == {"job": {"edged"}, "instance": {"this-board"}, "model": {"colours", "broken"}}


def test_legends_name_labels_that_the_queries_return(prometheus):
    for target in (target for panel in DASHBOARD["panels"] for target in panel.get("targets", ())):
        labels = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
        assert labels <= prometheus.query(target["expr"])[0]["metric"].keys(), target


def test_panels_do_not_overlap():
    cells = [
        cell
        for at in (panel["gridPos"] for panel in DASHBOARD["panels"])
        for cell in itertools.product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"]))
    ]
    assert len(cells) == len(set(cells))


def test_every_metric_that_a_rule_names_has_data(prometheus):
    rules = prometheus.rules()
    names = {name for rule in rules for name in re.findall(r"\bup\b|[\w:]*edged_[\w:]+", rule["query"])}
    assert {"up", "edged_board_throttled", "edged_request_duration_seconds_bucket"} <= names
    assert [name for name in names if not prometheus.query(name)] == []
    assert [rule["name"] for rule in rules if rule["health"] == "err"] == []


def test_a_hot_pi_with_a_weak_supply_and_a_broken_model_raises_those_alerts_alone(prometheus):
    def raised():
        return {alert["labels"]["alertname"]: alert for alert in prometheus.ask("alerts")["alerts"]}

    expected = {"EdgedBoardHot", "EdgedBoardThrottled", "EdgedBoardUndervoltage", "EdgedModelNotReady"}
    wait_for(lambda: raised().keys() >= expected, "the alerts")
    alerts = raised()
    assert alerts.keys() == expected
    assert alerts["EdgedModelNotReady"]["annotations"]["summary"].startswith("broken on this-board")


def test_the_memory_is_that_of_all_processes(daemon):
    front = psutil.Process(daemon.process.pid).memory_full_info().pss
    total = front + sum(child.memory_full_info().pss for child in daemon.children())
    assert front < daemon.metric("edged_board_memory_used_bytes") == pytest.approx(total, rel=0.2)
    assert daemon.metric("edged_board_memory_budget_bytes") == 400 << 20


def test_the_manual_lists_every_metric_and_alert(daemon):
    manual = (ROOT / "docs/monitoring.md").read_text()
    names = re.findall(r"# TYPE (\w+)", daemon.get("/metrics")[1]) + re.findall(r"alert: (\w+)", RULES)
    assert [name for name in names if f"`{name}`" not in manual] == []
