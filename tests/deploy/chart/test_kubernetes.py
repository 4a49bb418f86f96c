"""The chart on a real control plane. Its pods run as local processes."""

import contextlib
import secrets

import pytest
import redis
from conftest import PATIENCE, wait_until
from deploy.chart.control_plane import control_plane
from deploy.chart.helm import EVERYTHING, helm
from deploy.chart.kubelet import Kubelet
from deploy.web import http_get


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("kubernetes")) as plane:
        yield plane


class Release:
    """In a namespace of its own, which enforces the strictest Pod Security Standard."""

    def __init__(self, plane, stack, folder):
        self.plane, self.namespace = plane, f"test-{secrets.token_hex(4)}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": self.namespace, "labels": labels}
        plane.call("POST", "/api/v1/namespaces", {"metadata": metadata})
        self.flags = [f"--kubeconfig={plane.kubeconfig}", f"--namespace={self.namespace}"]
        self.kubelet = Kubelet(plane, self.namespace, stack, folder)

    def apply(self, **values):
        helm("upgrade", "--install", *self.flags, "belfry", **values)

    def roll_out(self, replicas, **values):
        self.apply(replicas=replicas, **values)

        def is_done():
            self.kubelet.sync()
            path = f"/apis/apps/v1/namespaces/{self.namespace}/statefulsets/belfry"
            found = self.plane.call("GET", path)
            status = found["status"]
            counts = {status.get(f"{kind}Replicas") for kind in ("ready", "updated")}
            is_current = status.get("observedGeneration") == found["metadata"]["generation"]
            return is_current and counts == {replicas} and len(self.kubelet.running) == replicas

        # Each pod gets the usual patience.
        wait_until("the rollout", is_done, patience=replicas * PATIENCE)
        nodes = [self.kubelet.node(f"belfry-{number}") for number in range(replicas)]
        wait_until("a quorum", lambda: all(node.passes("/readyz/quorum") for node in nodes))
        return nodes

    def client(self, node):
        password = self.kubelet.secret("belfry")["password"]
        return redis.Redis(node.host, node.resp_port, password=password, retry=None)


@pytest.fixture
def release(plane, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Release(plane, stack, tmp_path)


def test_the_api_server_accepts_every_option(release):
    # A PodMonitor is no kind of Kubernetes's own.
    values = EVERYTHING | {"podMonitor": {"enabled": False}}
    helm("install", "--dry-run=server", *release.flags, "belfry", **values)
    release.apply(**values)
    pods = f"{release.kubelet.path}/pods"
    wait_until("five pods", lambda: len(release.plane.call("GET", pods)["items"]) == 5)


def test_it_installs_into_a_namespace_that_does_not_exist_yet(plane):
    flags = [f"--kubeconfig={plane.kubeconfig}", "--namespace=new", "--create-namespace"]
    helm("install", *flags, "belfry")
    assert plane.call("GET", "/api/v1/namespaces/new/secrets/belfry")["data"]["cluster-secret"]


def test_pods_form_one_cluster_which_grows_and_rolls(release):
    users = {"shop": {"password": 'a "quoted" one', "publish": ["orders.*"]}}
    settings = {"http-hosts": ["a.example", "b.example"], "leader-timeout": "30s"}
    nodes = release.roll_out(4, users=users, settings=settings)
    made = release.kubelet.secret("belfry")
    assert [release.client(node).incr("count") for node in nodes] == [1, 2, 3, 4]

    processes = [node.process for node in nodes]
    nodes = release.roll_out(5, users=users, settings=settings)
    assert [node.process for node in nodes[:4]] == processes
    assert release.client(nodes[4]).incr("count") == 5

    nodes = release.roll_out(5, users=users, settings=settings | {"max-backlog": 20_000_000})
    assert release.kubelet.secret("belfry") == made
    assert release.kubelet.peers_ready_at_stop == [4] * 5
    for node in nodes:
        assert release.client(node).get("count") == b"5"
        for credentials in (f"metrics:{made['metrics-password']}", 'shop:a "quoted" one'):
            scrape = http_get(f"{node.http_url}/metrics", credentials, Host="b.example")
            assert '{setting="max-backlog"} 20000000' in scrape
