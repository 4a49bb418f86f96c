"""Fixtures that start real nodes from the binary that $BELFRY names."""

import asyncio
import contextlib
import inspect
import os
import queue
import random
import socket
import ssl
import subprocess
import threading
import time
import urllib.request

import pytest

# Only a failing test waits this long, in seconds.
PATIENCE = 60


def wait_until(what, probe, patience=PATIENCE):
    """Returns the first true value of probe()."""
    deadline = time.monotonic() + patience
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs `async def` tests, with a deadline."""
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    asyncio.run(asyncio.wait_for(test(**arguments), timeout=PATIENCE))
    return True


def claim_ports(stack):
    """Nine free ports. As in src/ports.rs, a listener on the one before them holds the block."""
    for _ in range(2000):
        first = 12000 + 10 * random.randrange(2000)
        with contextlib.suppress(OSError), contextlib.ExitStack() as attempt:
            attempt.enter_context(socket.create_server(("127.0.0.1", first)))
            for port in range(first + 1, first + 10):
                socket.create_server(("127.0.0.1", port)).close()
            stack.push(attempt.pop_all())
            return list(range(first + 1, first + 10))
    raise AssertionError("no free block of ports")


class Node:
    """The addresses of one `belfry serve` process, and its log."""

    host = "127.0.0.1"
    password = None
    # The file that its certificate is checked against, if it has one.
    authority = None

    def __init__(self, ports, folder):
        self.resp_port, self.grpc_port, self.http_port, self.peer_port = ports[:4]
        self.resp, self.grpc, self.http, self.peer = (f"{self.host}:{port}" for port in ports[:4])
        self.cluster_port, self.sentinel_port = ports[4:6]
        self.redis_url = f"redis://{self.resp}"
        self.http_url = f"http://{self.http}"
        self.folder = folder
        self.log = folder / "log"
        self.process = None

    def start(self, flags, program=None):
        self.program = program or os.environ["BELFRY"]
        command = [self.program, "serve", "--data-dir", self.folder / "data", *flags]
        for name in ("resp", "grpc", "http", "peer"):
            command += [f"--{name}", getattr(self, name)]
        env = {name: value for name, value in os.environ.items() if not name.startswith("BELFRY")}
        # As variables, which the last release ignores.
        env["BELFRY_RESP_CLUSTER"] = f"{self.host}:{self.cluster_port}"
        env["BELFRY_RESP_SENTINEL"] = f"{self.host}:{self.sentinel_port}"
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def terminate(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()

    def passes(self, probe):
        assert self.process.poll() is None, self.log.read_text()
        url, handlers = self.http_url + probe, [urllib.request.ProxyHandler({})]
        if self.authority:
            url = f"https://{self.http}{probe}"
            trust = ssl.create_default_context(cafile=self.authority)
            handlers.append(urllib.request.HTTPSHandler(context=trust))
        direct = urllib.request.build_opener(*handlers)
        with contextlib.suppress(OSError), direct.open(url, timeout=PATIENCE):
            return True
        return False


@contextlib.contextmanager
def running_cluster(
    tmp_path_factory, size=3, flags=(), probe="/readyz/quorum", program=None, authority=None
):
    with contextlib.ExitStack() as stack:
        nodes = [Node(claim_ports(stack), tmp_path_factory.mktemp("node")) for _ in range(size)]
        peers = ["--peers", ",".join(node.peer for node in nodes)] if size > 1 else []
        for node in nodes:
            node.flags, node.authority = [*peers, *flags], authority
            node.start(node.flags, program)
            stack.callback(node.kill)
        wait_until(
            probe, lambda: all(node.passes("/readyz") and node.passes(probe) for node in nodes)
        )
        yield nodes
    for node in nodes:
        assert "panicked at" not in node.log.read_text(), node.log.read_text()


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Three nodes with default settings and a quorum, shared by all tests."""
    with running_cluster(tmp_path_factory) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def guarded_cluster(tmp_path_factory):
    """Like `cluster`, but clients need the nodes' `password`."""
    password = "s3cret"
    with running_cluster(tmp_path_factory, flags=["--password", password]) as nodes:
        for node in nodes:
            node.password = password
            node.redis_url = f"redis://default:{password}@{node.resp}"
        yield nodes


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Starts nodes of the test's own: start_cluster(size=1, flags=["--password", "x"])."""
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(running_cluster(tmp_path_factory, **options))


@pytest.fixture(scope="session")
def eventually():
    """eventually("what", probe) waits for probe() to be true, and returns its value."""
    return wait_until


class Program:
    """A running program whose output is read line by line."""

    def __init__(self, command, **options):
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self._lines = queue.Queue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self._lines.put(line.removesuffix("\n"))
        self._lines.put(None)

    def line(self):
        line = self._lines.get(timeout=PATIENCE)
        assert line is not None, f"{self.process.args} ended with {self.process.wait()}"
        return line

    def lines(self, count):
        return [self.line() for _ in range(count)]

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def spawn():
    """spawn("redis-cli", ...) starts a Program that is killed when the test ends."""
    with contextlib.ExitStack() as stack:

        def start(*command, **options):
            program = Program([str(word) for word in command], **options)
            stack.callback(program.kill)
            return program

        yield start


@pytest.fixture(scope="session")
def run():
    """run("redis-cli", ...) returns the output of a program, which must succeed."""

    def output(*command, **options):
        words = [str(word) for word in command]
        return subprocess.check_output(words, text=True, timeout=PATIENCE, **options)

    return output
