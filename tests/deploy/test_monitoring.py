"""The metrics, the alert rules and the dashboard agree with Prometheus and with each other."""

import re
import subprocess
from pathlib import Path

import pytest
import redis
import yaml
from deploy.web import http_get

from deploy.monitoring import MONITORING, alerts, dashboard_queries

ROOT = Path(__file__).parents[2]
METRIC = r"\b(?:belfry|process)_\w+"


def promtool(*arguments, **options):
    subprocess.run(["promtool", *arguments], check=True, text=True, **options)


@pytest.fixture(scope="module")
def scrape(cluster):
    with redis.Redis.from_url(cluster[0].redis_url) as client:
        client.xgroup_create('stream "\\\n', b"\xff", mkstream=True)
    return http_get(f"{cluster[0].http_url}/metrics")


def test_promtool_accepts_the_metrics(scrape):
    promtool("check", "metrics", input=scrape)


def test_promtool_accepts_the_rules_and_the_compose_config():
    promtool("check", "rules", MONITORING / "alerts.yml")
    promtool("check", "config", "--syntax-only", ROOT / "deploy/compose/prometheus.yml")


def test_alerts_fire_when_they_should():
    cases = Path(__file__).with_name("alerts-test.yml")
    promtool("test", "rules", cases)
    [case] = yaml.safe_load(cases.read_text())["tests"]
    [firing] = case["promql_expr_test"][-1]["exp_samples"]
    assert firing["value"] == len(alerts()), "an alert never fires in the test"


def test_each_metric_and_label_value_in_use_exists(scrape):
    queries = " ".join(dashboard_queries() + [alert["expr"] for alert in alerts()])
    used = set(re.findall(METRIC, queries))
    assert used
    # A family without series, such as that of certificates, has only its TYPE line.
    assert used <= set(re.findall(f"^(?:# TYPE )?({METRIC})", scrape, re.MULTILINE))
    selected = re.findall(r'(setting|reason)=~?"(.*?)"', queries)
    assert selected
    for label, values in selected:
        for value in values.split("|"):
            assert f'{label}="{value}"' in scrape


def test_the_manual_lists_exactly_the_metrics_and_alerts(scrape):
    manual = (ROOT / "docs/monitoring.md").read_text()
    families = set(re.findall(r"^# TYPE (\w+)", scrape, re.MULTILINE))
    assert set(re.findall(METRIC, manual)) == families
    assert set(re.findall(r"\bBelfry[A-Z]\w+", manual)) == {alert["alert"] for alert in alerts()}
