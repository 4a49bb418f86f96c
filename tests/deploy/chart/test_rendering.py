"""The Helm chart, rendered without a cluster."""

import os
import re
from pathlib import Path

import pytest
import yaml
from deploy.chart.helm import EVERYTHING, Refused, helm

VERSION = "--kube-version=1.30.0"


def render(**values):
    text = helm("template", "belfry", VERSION, **{"existingSecret": "mine", **values})
    objects = filter(None, yaml.safe_load_all(text))
    return {(found["kind"], found["metadata"]["name"]): found for found in objects}


def pod_of(objects):
    return objects["StatefulSet", "belfry"]["spec"]["template"]


@pytest.mark.parametrize("values", [{}, EVERYTHING])
def test_lint_passes_and_every_selector_finds_the_pods(values):
    helm("lint", "--strict", VERSION, **values)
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


def test_cluster_mode_and_sentinel_clients_are_sent_from_the_service_to_the_pods_names():
    objects = render()
    [container] = pod_of(objects)["spec"]["containers"]
    opened = {port["name"]: port["containerPort"] for port in container["ports"]}
    served = objects["Service", "belfry"]["spec"]["ports"]
    assert {opened[port["targetPort"]] for port in served} == {6379, 7379, 16379, 26379}
    # With listeners on every interface, this is the host that clients are given.
    assert "--advertise=$(POD_NAME).belfry-nodes.default.svc:9379" in container["args"]


def test_every_pod_is_a_peer_and_scaling_restarts_none():
    seven = render(replicas=7)
    peers = seven["ConfigMap", "belfry-peers"]["data"]["peers"].split(",")
    assert peers == [f"belfry-{number}.belfry-nodes.default.svc:9379" for number in range(7)]
    assert pod_of(render(replicas=3)) == pod_of(seven)


def test_two_renders_are_the_same_or_refused():
    assert render(**EVERYTHING) == render(**EVERYTHING)
    with pytest.raises(Refused, match="set existingSecret"):
        render(existingSecret="")


def test_the_memory_limit_must_allow_for_two_keyspaces_at_the_nodes_defaults(run):
    usage = " ".join(run(os.environ["BELFRY"], "serve", "--help").split())

    def default(setting):
        count, unit = re.search(rf"--{setting} <.*?default: (\d+)([MG])iB", usage).groups()
        return int(count) << {"M": 20, "G": 30}[unit]

    buffers = ["max-total-input", "replay-bytes", "watch-history"]
    needed = sum(map(default, 2 * ["max-keyspace", "max-total-backlog"] + buffers))
    render(resources={"limits": {"memory": needed}})
    with pytest.raises(Refused, match=f"come to {needed >> 20}Mi"):
        render(resources={"limits": {"memory": needed - 1}})


@pytest.mark.parametrize("size", ["1.5GiB", "1536 MiB", "1.6gb", 1_600_000_000])
def test_the_memory_limit_follows_the_settings(size):
    settings = {"max-keyspace": size}
    render(settings=settings)
    render(settings=settings, resources={"limits": None})
    with pytest.raises(Refused, match="raise the limit"):
        render(settings=settings, resources={"limits": {"memory": "3.5Gi"}})


def test_every_file_that_a_flag_names_is_mounted():
    objects = render(**EVERYTHING)
    assert ("Secret", "belfry") not in objects
    [container] = pod_of(objects)["spec"]["containers"]
    paths = [Path(flag.partition("=")[2]) for flag in container["args"] if "=/" in flag]
    mounts = {Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    assert len(paths) == 9
    assert {path.parent for path in paths} <= mounts
