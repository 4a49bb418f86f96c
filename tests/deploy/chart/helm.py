"""Running helm on the chart."""

import subprocess
from pathlib import Path

import yaml
from conftest import PATIENCE

CHART = Path(__file__).parents[3] / "deploy/helm/belfry"
EVERYTHING = {
    "replicas": 5,
    "existingSecret": "mine",
    "tls": {"secret": "clients", "verifyClients": True, "peerSecret": "peers"},
    "podMonitor": {"enabled": True},
    "storage": {"className": "fast"},
}


class Refused(Exception):
    pass


def helm(*arguments, **values):
    values = yaml.safe_dump({"image": {"repository": "belfry"}, **values})
    command = ["helm", *arguments, CHART, "--values=-"]
    done = subprocess.run(command, input=values, text=True, capture_output=True, timeout=PATIENCE)
    if done.returncode != 0 or "Warning" in done.stderr:
        raise Refused(done.stdout + done.stderr)
    return done.stdout
