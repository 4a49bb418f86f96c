"""Redis and Valkey processes, and clients for them and for belfry."""

import contextlib
import os
import subprocess

import redis
from conftest import PATIENCE, claim_ports, wait_until
from redis.backoff import NoBackoff
from redis.retry import Retry

SLOTS = 16384


def connect(port, **options):
    """A client that leaves replies as they are, and hides no failure by trying again."""
    options = {"protocol": 2, "socket_timeout": PATIENCE, "retry": Retry(NoBackoff(), 0), **options}
    client = redis.Redis("127.0.0.1", port, **options)
    client.response_callbacks.clear()
    return client


def program_of(product):
    return os.environ["REDIS_6"] if product == "redis-6" else f"{product}-server"


class Server:
    def __init__(self, stack, folder, product, flags, login):
        self.port, self.bus_port, *_ = claim_ports(stack)
        self.folder, self.login = folder, login
        self.rdb = folder / "dump.rdb"
        self.url = f"{'rediss' if 'ssl' in login else 'redis'}://127.0.0.1:{self.port}"
        ports = ["--port", 0, "--tls-port", self.port] if "ssl" in login else ["--port", self.port]
        if "--cluster-enabled" in flags:
            ports += ["--cluster-port", self.bus_port]
        self.command = [program_of(product), "--bind", "127.0.0.1", "--save", "", *ports, *flags]
        self.start()
        stack.callback(self.kill)

    def start(self):
        words = [str(word) for word in self.command]
        self.process = subprocess.Popen(words, cwd=self.folder, stdout=subprocess.DEVNULL)
        wait_until("the server", self.answers)

    def answers(self):
        assert self.process.poll() is None, self.command
        with contextlib.suppress(redis.ConnectionError):
            return self.call("PING")

    def kill(self):
        self.process.kill()
        self.process.wait()

    def client(self, **options):
        return connect(self.port, **self.login, **options)

    def call(self, *command):
        with self.client() as client:
            return client.execute_command(*command)


def form_cluster(servers):
    for index, server in enumerate(servers):
        first, end = (SLOTS * part // len(servers) for part in (index, index + 1))
        server.call("CLUSTER", "ADDSLOTSRANGE", first, end - 1)
        server.call("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
    for index, server in enumerate(servers):
        for other in servers[:index]:
            server.call("CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port)
    for server in servers:
        wait_until("slots", lambda s=server: b"cluster_state:ok" in s.call("CLUSTER", "INFO"))
    return servers


def owner(servers, name):
    slot = servers[0].call("CLUSTER", "KEYSLOT", name)
    return next(s for i, s in enumerate(servers) if slot < SLOTS * (i + 1) // len(servers))
