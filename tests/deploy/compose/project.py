"""docker-compose.yml on a real Docker engine.

The image is the Dockerfile's final stage around $BELFRY, which saves a second compile.
BELFRY_IMAGE names a whole image to test instead. The images of HAProxy and Prometheus are made from
the programs on the PATH, with the users and arguments of the published ones.
"""

import contextlib
import itertools
import json
import os
import re
import secrets
import shutil
import subprocess
from pathlib import Path

import redis
from conftest import PATIENCE, Program, claim_ports
from deploy.web import http_get, wait_for

ROOT = Path(__file__).parents[3]
NODES = (1, 2, 3)
CHANNEL = "numbers"


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=5 * PATIENCE, **options).strip()


PROFILES = {"balancer": "balancer", "prometheus": "monitoring"}
# By service: the user and the command of its published image.
COMMANDS = {
    "balancer": (99, "haproxy -W -db -f /usr/local/etc/haproxy/haproxy.cfg"),
    "prometheus": (
        65534,
        "prometheus --config.file=/etc/prometheus/prometheus.yml --storage.tsdb.path=/prometheus",
    ),
}


def copy_program(binary, name, context):
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", binary))
    for source, target in [(binary, f"/usr/local/bin/{name}"), *((one, one) for one in libraries)]:
        copy = context / f"out{target}"
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, copy)


def build_other_image(tag, context, user, command):
    program, *arguments = command.split()
    copy_program(shutil.which(program), program, context)
    (context / "writable/prometheus").mkdir(parents=True)
    start = "FROM scratch\nCOPY out/ /\nCOPY --chown=65534 writable/ /\n"
    (context / "Dockerfile").write_text(
        f"{start}USER {user}\nCMD {json.dumps([program, *arguments])}"
    )
    run("docker", "build", "--quiet", "--tag", tag, context)


def build_image(tag, context):
    copy_program(os.environ["BELFRY"], "belfry", context)
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    for folder in re.findall(r"/(writable/\S+)", dockerfile):
        (context / folder).mkdir(parents=True)
    final_stage = dockerfile[dockerfile.rindex("FROM scratch") :]
    (context / "Dockerfile").write_text(final_stage.replace("--from=build ", ""))
    run("docker", "build", "--quiet", "--tag", tag, context)


class Compose:
    def __init__(self, project, image, ports, overrides):
        self.project = project
        self.files = ["--file", ROOT / "docker-compose.yml", "--file", overrides]
        kinds = "RESP", "GRPC", "HTTP", "CLUSTER", "SENTINEL"
        names = [f"{kind}{node}" for kind in kinds for node in NODES]
        names += ["RESP0", "GRPC0", "PROMETHEUS_PORT"]
        self.ports = dict(zip(names, ports, strict=False))
        self.environment = os.environ | {"BELFRY_IMAGE": image}
        self.environment |= {name: str(port) for name, port in self.ports.items()}

    def __call__(self, *arguments):
        command = ["docker-compose", "--project-name", self.project, *self.files, *arguments]
        return run(*command, cwd=ROOT, env=self.environment)

    def up(self, *others):
        self("up", "--detach", "--no-build", *(f"node{node}" for node in NODES), *others)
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


@contextlib.contextmanager
def running_project(folder, others=()):
    """The nodes, and the services of PROFILES that are named."""
    project = f"belfry-test-{secrets.token_hex(4)}"
    with contextlib.ExitStack() as stack:
        if not (image := os.environ.get("BELFRY_IMAGE")):
            build_image(image := project, folder / "belfry")
            stack.callback(run, "docker", "rmi", image)
        services = {service: {"image": f"{project}-{service}"} for service in others}
        for service, each in services.items():
            build_other_image(each["image"], folder / service, *COMMANDS[service])
            stack.callback(run, "docker", "rmi", each["image"])
        if "prometheus" in services:
            services["prometheus"]["ports"] = ["127.0.0.1:${PROMETHEUS_PORT}:9090"]
        overrides = folder / "overrides.json"
        overrides.write_text(json.dumps({"version": "3.9", "services": services}))
        compose = Compose(project, image, claim_ports(stack) + claim_ports(stack), overrides)
        profiles = [f"--profile={PROFILES[service]}" for service in others]
        stack.callback(compose, *profiles, "down", "--volumes")
        stack.callback(lambda: print(compose(*profiles, "logs", "--no-color", "--tail=100")))
        compose.up(*others)
        yield compose
