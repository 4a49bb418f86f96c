"""Reading the files in deploy/monitoring."""

import json
from pathlib import Path

import yaml

MONITORING = Path(__file__).parents[2] / "deploy/monitoring"


def dashboard_queries():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    return [target["expr"] for panel in panels for target in panel.get("targets", [])]


def alerts():
    [group] = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return group["rules"]
