"""The Helm chart, as far as it can be checked without Kubernetes."""

import base64
import contextlib
import subprocess
from functools import partial
from pathlib import Path

import pytest
import yaml
from conftest import Node, claim_ports, wait_until
from deploy.web import http_get

CHART = Path(__file__).parents[2] / "deploy/helm/belfry"
EVERYTHING = {
    "replicas": 5,
    "existingSecret": "mine",
    "tls": {"secret": "clients", "verifyClients": True, "peerSecret": "peers"},
    "podMonitor": {"enabled": True},
    "storage": {"className": "fast"},
}


def helm(*command, **values):
    values = yaml.safe_dump({"image": {"repository": "belfry"}, **values})
    command = ["helm", *command, CHART, "--values=-", "--kube-version=1.30.0"]
    return subprocess.check_output(command, input=values, text=True)


def render(**values):
    objects = filter(None, yaml.safe_load_all(helm("template", "belfry", **values)))
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


def pod_of(objects):
    return objects["StatefulSet", "belfry"]["spec"]["template"]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_lint_passes_and_every_selector_finds_the_pods(values):
    helm("lint", "--strict", **values)
    objects = render(**values)
    spec = objects["StatefulSet", "belfry"]["spec"]
    headless = objects["Service", spec["serviceName"]]["spec"]
    assert headless["clusterIP"] == "None"
    assert headless["publishNotReadyAddresses"]
    selectors = [
        spec["selector"]["matchLabels"],
        headless["selector"],
        objects["Service", "belfry"]["spec"]["selector"],
        objects["PodDisruptionBudget", "belfry"]["spec"]["selector"]["matchLabels"],
    ]
    for selector in selectors:
        assert selector
        assert selector.items() <= pod_of(objects)["metadata"]["labels"].items()


def test_scaling_out_restarts_no_pod():
    assert pod_of(render(replicas=3)) == pod_of(render(replicas=7))


def test_every_file_that_a_flag_names_is_mounted():
    objects = render(**EVERYTHING)
    assert ("Secret", "belfry") not in objects
    [container] = pod_of(objects)["spec"]["containers"]
    paths = [Path(flag.partition("=")[2]) for flag in container["args"] if "=/" in flag]
    mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert len(paths) == 9
    assert {path.parent for path in paths} <= mounts


def test_a_node_runs_on_the_rendered_flags_and_secrets(tmp_path):
    objects = render(
        users={"shop": {"password": 'a "quoted" one', "publish": ["orders.*"]}},
        settings={"max-backlog": 20_000_000, "http-hosts": ["a.example", "b.example"]},
    )
    pod = pod_of(objects)["spec"]
    for volume in pod["volumes"]:
        (tmp_path / volume["name"]).mkdir()
        for name, data in objects["Secret", volume["secret"]["secretName"]]["data"].items():
            content = base64.b64decode(data).decode().replace('"/', f'"{tmp_path}/')
            (tmp_path / volume["name"] / name).write_text(content)
    [container] = pod["containers"]
    serve, *flags = (flag.replace("=/", f"={tmp_path}/") for flag in container["args"])
    assert serve == "serve"
    with contextlib.ExitStack() as stack:
        node = Node(claim_ports(stack), tmp_path)
        # Later flags win, which keeps the node to loopback, as a cluster of one.
        node.start([*flags, "--advertise", node.peer, "--peers", node.peer])
        stack.callback(node.kill)
        for probe in ("livenessProbe", "readinessProbe"):
            wait_until(probe, partial(node.passes, container[probe]["httpGet"]["path"]))
        password = (tmp_path / "secrets/metrics-password").read_text()
        for credentials in (f"metrics:{password}", 'shop:a "quoted" one'):
            scrape = http_get(f"{node.http_url}/metrics", credentials, Host="b.example")
            assert '{setting="max-backlog"} 20000000' in scrape
