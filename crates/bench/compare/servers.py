"""Starting each system, with default settings but for what a row asks."""

import json
import os
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path

from machine import BUILDS, SERVERS, Machine
from processes import HOST, Failure, cpu_seconds, free_port, output_of, owned, spawn, wait_until
from proxy import Proxy
from resp import ask

USER, PASSWORD = "bench", "bench-password"
# The channels and keys that this user has rights to.
GRANTED = ["*.*", "*:*", "bench-*"]
SLOTS = 16384


@dataclass(frozen=True)
class Setup:
    nodes: int = 1
    tls: bool = False
    users: bool = False
    # Redis and Valkey sync every write, as belfry always does.
    durable: bool = False
    # NATS runs JetStream, on files.
    jetstream: bool = False
    # Redis and Valkey take more than their default of 10,000 clients.
    crowded: bool = False
    cluster_ack: bool = False
    # The servers may use the load's core too.
    two_cores: bool = False
    # belfry's nodes reach each other through proxies.
    proxied: bool = False
    # belfry's Raft log and watch history fill within minutes, so that what still grows is a leak.
    short_history: bool = False


@dataclass
class Node:
    port: int = field(default_factory=free_port)
    grpc: int = field(default_factory=free_port)
    http: int = field(default_factory=free_port)
    peer: int = field(default_factory=free_port)


class Servers:
    """The running nodes of one system."""

    def __init__(self, machine: Machine, system: str, setup: Setup) -> None:
        self.machine, self.system, self.setup = machine, system, setup
        self.program = machine.program(SERVERS[system])
        self.nodes = [Node() for _ in range(setup.nodes)]
        self.pids: list[int] = []
        self.proxies: list[Proxy] = []
        # What the last servers left for the disk to do would slow the syncs of these.
        os.sync()
        with ExitStack() as self._cleanup:
            folder = tempfile.TemporaryDirectory(
                prefix="belfry-bench-", dir=machine.scratch, ignore_cleanup_errors=True
            )
            self.folder = Path(self._cleanup.enter_context(folder))
            self._cert, self._key = self.folder / "cert.pem", self.folder / "key.pem"
            self._log = self.folder / "log"
            try:
                if setup.tls:
                    self._make_certificate()
                start = dict.fromkeys(BUILDS, self._start_belfry)
                start |= {"NATS": self._start_nats, "relay": self._start_relay}
                start.get(system, self._start_redis)()
            except Failure as failure:
                raise Failure(f"{failure}; its log ends: {self.log()[-300:]}") from None
            self._cleanup = self._cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def log(self) -> str:
        return self._log.read_text(errors="replace") if self._log.exists() else ""

    def login_flags(self) -> list[object]:
        """For `belfry bench`."""
        tls: list[object] = ["--tls-ca", self._cert] * self.setup.tls
        return [*tls, *["--user", USER, "--password", PASSWORD] * self.setup.users]

    def belfry_cli(self, *words: object) -> list[object]:
        return [self.program, *words, "--node", f"{HOST}:{self.nodes[0].grpc}", *self.login_flags()]

    def redis_cli(self, *words: object, program: str = "redis-cli") -> list[object]:
        command: list[object] = [
            self.machine.program(program),
            "-h",
            HOST,
            "-p",
            self.nodes[0].port,
        ]
        command += ["--tls", "--cacert", self._cert] * self.setup.tls
        return [*command, *["--user", USER, "-a", PASSWORD] * self.setup.users, *words]

    def cluster_mode_port(self) -> int:
        """Where a cluster-mode client starts."""
        return self.nodes[0].port + (10_000 if self.system in BUILDS else 0)

    def settle(self) -> None:
        """Lets them finish clearing up, which would slow the next system on their core."""
        for _ in range(300):
            before = cpu_seconds(self.pids)
            time.sleep(0.01)
            if cpu_seconds(self.pids) - before < 0.002:
                return

    def by_role(self) -> list[Node]:
        """The Raft leader first."""
        if len(self.nodes) == 1:
            return self.nodes
        command = [self.program, "cluster", "status", "--json"]
        status = json.loads(output_of([*command, "--node", f"{HOST}:{self.nodes[0].grpc}"]))
        leaders = [node["address"] for node in status["members"] if node["role"] == "leader"]
        if not leaders:
            raise Failure("the cluster has no leader")
        return sorted(self.nodes, key=lambda node: f"{HOST}:{node.peer}" not in leaders)

    def _spawn(self, flags: list[object]) -> None:
        machine = self.machine
        cores = [machine.server_core, *[machine.load_core] * self.setup.two_cores]
        pin = [machine.program("taskset"), "-c", ",".join(map(str, cores))]
        command = [*pin, self.program, *flags]
        with self._log.open("ab") as log:
            process = spawn(command, stdout=log, stderr=subprocess.STDOUT)
        self.pids.append(self._cleanup.enter_context(owned(process)).pid)

    def _make_certificate(self) -> None:
        options = (
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
            f" -addext subjectAltName=IP:{HOST} -addext basicConstraints=critical,CA:FALSE"
        )
        files = ["-out", self._cert, "-keyout", self._key]
        output_of([self.machine.program("openssl"), *options.split(), *files])

    def _get(self, node: Node, path: str, tls: bool = False) -> tuple[int, bytes]:
        connection = HTTPConnection(HOST, node.http, timeout=5)
        if tls:
            trust = ssl.create_default_context(cafile=self._cert)
            connection = HTTPSConnection(HOST, node.http, timeout=5, context=trust)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def _await_listeners(self) -> None:
        def all_listen() -> bool:
            for node in self.nodes[: len(self.pids)]:
                socket.create_connection((HOST, node.port)).close()
            return True

        wait_until("its nodes to listen", all_listen, timeout=10)

    def _start_belfry(self) -> None:
        setup = self.setup
        if setup.proxied:
            self.proxies = [Proxy(node.peer) for node in self.nodes]
            for proxy in self.proxies:
                self._cleanup.callback(proxy.close)
        ports = [proxy.port for proxy in self.proxies] or [node.peer for node in self.nodes]
        peers = [f"{HOST}:{port}" for port in ports]
        for node, advertised in zip(self.nodes, peers, strict=True):
            flags: list[object] = ["serve", "--data-dir", self.folder / str(node.port)]
            flags += ["--resp", f"{HOST}:{node.port}", "--grpc", f"{HOST}:{node.grpc}"]
            flags += ["--http", f"{HOST}:{node.http}", "--peer", f"{HOST}:{node.peer}"]
            if setup.nodes > 1:
                flags += ["--advertise", advertised, "--peers", ",".join(peers)]
            if setup.tls:
                flags += ["--tls-cert", self._cert, "--tls-key", self._key]
            if setup.users:
                grants = ("publish", "subscribe", "read", "write")
                rights = ", ".join(f"{grant} = {json.dumps(GRANTED)}" for grant in grants)
                flags += ["--users", f'{USER} = {{ password = "{PASSWORD}", {rights} }}']
            if setup.short_history:
                flags += ["--snapshot-after", "256KiB", "--watch-history", "256KiB"]
            if setup.cluster_ack:
                flags += ["--publish-ack", "cluster"]
            self._spawn(flags)
        self._await_listeners()
        wait_until(
            "a quorum",
            lambda: all(
                self._get(node, path, setup.tls)[0] == 200
                for node in self.nodes
                for path in ("/readyz", "/readyz/quorum")
            ),
        )

    def _start_relay(self) -> None:
        addresses = []
        for node in self.nodes:
            addresses.append(f"{HOST}:{node.port}")
            self._spawn(["bench", "--relay", ",".join(addresses)])
            self._await_listeners()

    def _start_redis(self) -> None:
        setup = self.setup
        for node in self.nodes:
            folder = self.folder / str(node.port)
            folder.mkdir()
            flags: list[object] = ["--bind", HOST, "--dir", folder]
            if setup.tls:
                flags += ["--port", 0, "--tls-port", node.port, "--tls-auth-clients", "no"]
                flags += ["--tls-cert-file", self._cert, "--tls-key-file", self._key]
            else:
                flags += ["--port", node.port]
            if setup.users:
                flags += ["--user", USER, "on", f">{PASSWORD}", "+@all"]
                flags += [kind + names for kind in "&~" for names in GRANTED]
            if setup.durable:
                flags += ["--appendonly", "yes", "--appendfsync", "always"]
            if setup.crowded:
                flags += ["--maxclients", 15_000]
            if setup.nodes > 1:
                flags += ["--cluster-enabled", "yes", "--cluster-port", node.peer]
            self._spawn(flags)
        self._await_listeners()
        if setup.nodes > 1:
            self._form_redis_cluster()

    def _form_redis_cluster(self) -> None:
        count = len(self.nodes)
        for index, node in enumerate(self.nodes):
            first, end = SLOTS * index // count, SLOTS * (index + 1) // count
            ask(node.port, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            ask(node.port, "CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for index, node in enumerate(self.nodes):
            for other in self.nodes[:index]:
                ask(node.port, "CLUSTER", "MEET", HOST, other.port, other.peer)

        def is_formed(node: Node) -> bool:
            linked = ask(node.port, "CLUSTER", "NODES").count(" connected") == count
            return linked and "cluster_state:ok" in ask(node.port, "CLUSTER", "INFO")

        wait_until("the cluster to form", lambda: all(map(is_formed, self.nodes)))

    def _start_nats(self) -> None:
        setup = self.setup
        for index, node in enumerate(self.nodes):
            flags: list[object] = ["--addr", HOST, "--port", node.port]
            if setup.tls:
                flags += ["--tls", "--tlscert", self._cert, "--tlskey", self._key]
            if setup.users:
                flags += ["--user", USER, "--pass", PASSWORD]
            if setup.jetstream:
                flags += ["--jetstream", "--store_dir", self.folder / str(node.port)]
                flags += ["--server_name", f"node-{index}"]
            if setup.nodes > 1:
                flags += ["--http_port", node.http, "--cluster_name", "bench"]
                flags += ["--cluster", f"nats://{HOST}:{node.peer}"]
            # JetStream counts its peers by each node's routes.
            others = self.nodes if setup.jetstream and setup.nodes > 1 else self.nodes[:index]
            if others:
                flags += ["--routes", ",".join(f"nats://{HOST}:{other.peer}" for other in others)]
            self._spawn(flags)
        self._await_listeners()

        def is_routed(node: Node) -> bool:
            routes = json.loads(self._get(node, "/routez")[1])["routes"] or []
            return len({route["remote_id"] for route in routes}) == setup.nodes - 1

        if setup.nodes > 1:
            wait_until("its routes", lambda: all(map(is_routed, self.nodes)))
