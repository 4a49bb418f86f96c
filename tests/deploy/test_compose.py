"""docker-compose.yml on a real Docker engine.

The image is the Dockerfile's final stage around $BELFRY, which saves a second compile.
BELFRY_IMAGE names a whole image to test instead.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import redis
from conftest import PATIENCE, Program, claim_ports
from deploy.web import http_get, wait_for

ROOT = Path(__file__).parents[2]
NODES = (1, 2, 3)
CHANNEL = "numbers"


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=5 * PATIENCE, **options).strip()


def build_image(tag, context):
    binary = os.environ["BELFRY"]
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", binary))
    for source, target in [(binary, "/usr/local/bin/belfry"), *((one, one) for one in libraries)]:
        copy = context / f"out{target}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    for folder in re.findall(r"/(writable/\S+)", dockerfile):
        (context / folder).mkdir(parents=True)
    final_stage = dockerfile[dockerfile.rindex("FROM scratch") :]
    (context / "Dockerfile").write_text(final_stage.replace("--from=build ", ""))
    run("docker", "build", "--quiet", "--tag", tag, context)


class Compose:
    def __init__(self, project, image, ports):
        self.project = project
        names = [f"{kind}{node}" for kind in ("RESP", "GRPC", "HTTP") for node in NODES]
        self.ports = dict(zip(names, ports, strict=True))
        self.environment = os.environ | {"BELFRY_IMAGE": image}
        self.environment |= {name: str(port) for name, port in self.ports.items()}

    def __call__(self, *arguments):
        command = ["docker-compose", "--project-name", self.project, *arguments]
        return run(*command, cwd=ROOT, env=self.environment)

    def up(self):
        self("up", "--detach", "--no-build")
        self.containers = {node: self("ps", "--quiet", f"node{node}") for node in NODES}
        self.password = self.exec(1, "secret", "--show", "/secrets/password")
        self.settle()

    def settle(self):
        for node in NODES:
            wait_for(f"node{node} to be linked, with a leader", lambda n=node: self.is_whole(n))

    def is_whole(self, node):
        return self.get(node, "/readyz/quorum") and self.links(node) == 2

    def inspect(self, node):
        return json.loads(run("docker", "inspect", self.containers[node]))[0]

    def exec(self, node, *arguments, **options):
        return run(*self.inside(node), *arguments, **options)

    def inside(self, node):
        return ["docker", "exec", "--interactive", self.containers[node], "belfry"]

    def get(self, node, path, credentials=None):
        url = f"http://127.0.0.1:{self.ports[f'HTTP{node}']}{path}"
        return http_get(url, credentials or f"default:{self.password}")

    def links(self, node):
        return len(re.findall(r"^belfry_peer_up\S+ 1", self.get(node, "/metrics"), re.MULTILINE))

    def redis(self, node):
        # Retries would hide a broken connection, and could publish twice.
        options = {"retry": None, "decode_responses": True, "socket_timeout": PATIENCE}
        return redis.Redis(
            "127.0.0.1", self.ports[f"RESP{node}"], password=self.password, **options
        )

    @contextlib.contextmanager
    def resp_subscriber(self, node):
        """Gives a function that reads so many payloads."""
        with self.redis(node).pubsub() as subscription:
            subscription.subscribe(CHANNEL)
            assert subscription.get_message(timeout=PATIENCE)["type"] == "subscribe"
            yield lambda count: [
                subscription.get_message(timeout=PATIENCE)["data"] for _ in range(count)
            ]

    @contextlib.contextmanager
    def grpc_subscriber(self, node, inside=False):
        """The same, through `belfry sub`."""
        address = f"--node=127.0.0.1:{self.ports[f'GRPC{node}']}"
        program = self.inside(node) if inside else [os.environ["BELFRY"]]
        flags = [] if inside else [address, f"--password={self.password}"]
        command = [*program, "sub", CHANNEL, "--raw", *flags]
        sub = Program(command, stdin=subprocess.DEVNULL, stderr=subprocess.STDOUT)

        def lines():
            while True:
                line = sub.line()
                assert "gap" not in line
                assert "reconnecting" not in line
                yield line

        try:
            next(line for line in lines() if line.endswith("subscribed"))
            payloads = (line for line in lines() if not line.startswith("belfry:"))
            yield lambda count: list(itertools.islice(payloads, count))
        finally:
            sub.kill()


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    project = f"belfry-test-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        if not (image := os.environ.get("BELFRY_IMAGE")):
            build_image(image := project, tmp_path_factory.mktemp("image"))
            stack.callback(run, "docker", "rmi", image)
        compose = Compose(project, image, claim_ports(stack))
        stack.callback(compose, "down", "--volumes")
        stack.callback(lambda: print(compose("logs", "--no-color", "--tail=100")))
        compose.up()
        yield compose


def numbered(name, count=200):
    return [f"{name}-{number}" for number in range(count)]


def publish(client, payloads):
    pipeline = client.pipeline(transaction=False)
    for payload in payloads:
        pipeline.publish(CHANNEL, payload)
    pipeline.execute()
    return payloads


def assert_complete(read, *streams):
    """Each publisher's payloads arrive once and in order, however they interleave."""
    received = read(sum(map(len, streams)))
    for stream in streams:
        members = set(stream)
        assert [payload for payload in received if payload in members] == stream


def test_nodes_are_healthy_unprivileged_and_closed_to_strangers(compose):
    for node in NODES:
        wait_for(
            "health", lambda n=node: compose.inspect(n)["State"]["Health"]["Status"] == "healthy"
        )
        container = compose.inspect(node)
        assert container["Config"]["User"] == "65534:65534"
        published = container["HostConfig"]["PortBindings"]
        assert set(published) == {"6379/tcp", "7379/tcp", "8379/tcp"}
        assert {one["HostIp"] for port in published.values() for one in port} == {"127.0.0.1"}
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", compose.ports["RESP1"], retry=None).ping()

    scraper = "metrics:" + compose.exec(1, "secret", "--show", "/secrets/metrics/password")
    assert "belfry_build_info" in compose.get(1, "/metrics", scraper)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        compose.get(1, "/status.json", scraper)


def test_a_publish_reaches_both_protocols_on_the_other_nodes(compose):
    with compose.resp_subscriber(2) as resp, compose.grpc_subscriber(3) as grpc:
        sent = publish(compose.redis(1), numbered("a"))
        assert_complete(resp, sent)
        assert_complete(grpc, sent)


def test_a_node_cut_off_the_network_loses_nothing(compose):
    network, container = f"{compose.project}_default", compose.containers[3]
    # Inside the container, since the cut takes its published ports too.
    with compose.resp_subscriber(2) as outside, compose.grpc_subscriber(3, inside=True) as inside:
        publisher = compose.redis(1)
        from_outside = publish(publisher, numbered("before"))
        run("docker", "network", "disconnect", network, container)
        from_outside += publish(publisher, numbered("unnoticed"))
        wait_for("node1 to miss node3", lambda: compose.links(1) == 1)
        from_outside += publish(publisher, numbered("during"))
        from_inside = numbered("inside")
        compose.exec(3, "pub", CHANNEL, "--ack=local", input="\n".join(from_inside))
        wait_for("the majority to take a write", lambda: compose.get(1, "/readyz/quorum"))
        assert publisher.set("written", "during the cut")

        run("docker", "network", "connect", "--alias=node3", network, container)
        compose.settle()
        from_outside += publish(publisher, numbered("after"))
        assert_complete(outside, from_outside, from_inside)
        assert_complete(inside, from_outside, from_inside)
    assert compose.redis(3).get("written") == "during the cut"


@pytest.mark.parametrize("restarted", NODES)
def test_a_restart_loses_no_acknowledged_publish_and_no_key(compose, restarted):
    first, second = (node for node in NODES if node != restarted)
    with compose.resp_subscriber(first) as resp, compose.grpc_subscriber(second) as grpc:
        assert compose.redis(restarted).hset(f"node{restarted}", "field", "value") == 1
        parting = publish(compose.redis(restarted), numbered("parting"))
        publisher, steady = compose.redis(first), []
        with ThreadPoolExecutor() as background:
            restart = background.submit(run, "docker", "restart", compose.containers[restarted])
            while not restart.done():
                steady += publish(publisher, numbered(f"steady{len(steady)}", 10))
                time.sleep(0.02)
            restart.result()
        compose.settle()
        returning = publish(compose.redis(restarted), numbered("returning"))
        assert_complete(resp, parting + returning, steady)
        assert_complete(grpc, parting + returning, steady)
    for node in NODES:
        assert compose.redis(node).hgetall(f"node{restarted}") == {"field": "value"}


def test_keys_and_secrets_outlive_the_containers(compose):
    password = compose.password
    assert compose.redis(1).set("lasting", "value", ex=3600)
    compose("down")
    compose.up()
    assert compose.password == password
    for node in NODES:
        assert compose.redis(node).get("lasting") == "value"
        assert 0 < compose.redis(node).ttl("lasting") <= 3600
