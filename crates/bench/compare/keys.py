"""Measuring key commands and their events."""

import csv
import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from load import Sample, bench_command, loads
from machine import BUILDS
from piping import read_until, timed
from processes import HOST, Failure, cpu_seconds, output_of, owned, resident_bytes, spawn
from resp import Resp, ask
from servers import Servers

VALUE = "v" * 64
# redis-benchmark takes a count, not a time.
REQUESTS_PER_SECOND = 600_000
CLIENTS, PIPELINE = 50, 16


def request_count(seconds: float) -> int:
    """A whole number of pipelines, or redis-benchmark would send more than it is told."""
    return max(1, round(seconds * REQUESTS_PER_SECOND / (CLIENTS * PIPELINE))) * CLIENTS * PIPELINE


def redis_benchmark(servers: Servers, port: int, command: str, keys: int, requests: int) -> Sample:
    flags = f"-t {command} -r {keys} -d {len(VALUE)} -c {CLIENTS} -P {PIPELINE} -n {requests}"
    program = [servers.machine.program("redis-benchmark"), "-h", HOST, "-p", port, "--csv"]
    cpu_before = cpu_seconds(servers.pids)
    output = output_of([*program, *flags.split()], timeout=60 + requests / 10_000)
    cpu = cpu_seconds(servers.pids) - cpu_before
    return {
        "per_second": float(next(csv.DictReader(output.splitlines()))["rps"]),
        "per_cpu_second": requests / cpu,
        "resident_bytes": resident_bytes(servers.pids),
    }


def fill(port: int, keys: int, *options: object) -> None:
    """Sets the keys that redis-benchmark draws from."""
    with Resp(port) as connection:
        for first in range(0, keys, 1000):
            names = [f"key:{number:012}" for number in range(first, min(first + 1000, keys))]
            if options:
                connection.pipeline([("SET", name, VALUE, *options) for name in names])
            else:
                connection.call("MSET", *(word for name in names for word in (name, VALUE)))


@dataclass(frozen=True)
class Commands:
    command: str
    keys: int = 100_000
    filled: bool = False

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        port = servers.by_role()[0].port
        if self.filled:
            fill(port, self.keys)
        return redis_benchmark(servers, port, self.command, self.keys, request_count(seconds))


@dataclass(frozen=True)
class Pipelines:
    """One run of the generator's key commands. Their publishes are heard on another node."""

    commands: str
    protocol: str = "resp2"
    on_follower: bool = False

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        nodes = servers.by_role()
        if self.on_follower:
            nodes = nodes[1:]
        flags = f"--commands {self.commands}"
        command = bench_command(servers, flags, self.protocol, seconds, nodes)
        report = json.loads(output_of(command, timeout=40 + 3 * seconds))
        return {
            "per_second": report["operations_per_second"],
            "per_cpu_second": report["operations_per_cpu_second"],
            **loads(report),
        }


@contextmanager
def key_events(port: int, flags: str, event: str) -> Iterator[Resp]:
    ask(port, "CONFIG", "SET", "notify-keyspace-events", flags)
    with Resp(port) as listener:
        listener.call("SUBSCRIBE", f"__keyevent@0__:{event}")
        yield listener


def events_of_writes(servers: Servers, seconds: float, source: int, marker: bytes) -> Sample:
    """Writes on the leader, while counting the markers that a descriptor yields: one per event."""
    port, requests = servers.by_role()[0].port, request_count(seconds)
    with ThreadPoolExecutor() as threads:
        cpu_before, start = cpu_seconds(servers.pids), time.monotonic()
        events = threads.submit(read_until, source, marker, requests)
        redis_benchmark(servers, port, "set", 100_000, requests)
        events.result()
    return {
        "per_second": requests / (time.monotonic() - start),
        "per_cpu_second": requests / (cpu_seconds(servers.pids) - cpu_before),
    }


def notifications(servers: Servers, seconds: float) -> Sample:
    with key_events(servers.by_role()[-1].port, "E$", "set") as listener:
        return events_of_writes(servers, seconds, listener.socket.fileno(), b"*")


def watch(servers: Servers, seconds: float) -> Sample:
    node = servers.by_role()[-1]
    ask(node.port, "SET", "key:first", VALUE)
    command = [servers.program, "watch", "--prefix", "key:", "--snapshot"]
    with owned(spawn([*command, "--node", f"{HOST}:{node.grpc}"])) as watcher:
        assert watcher.stdout
        read_until(watcher.stdout.fileno(), b"\n", 1)
        return events_of_writes(servers, seconds, watcher.stdout.fileno(), b"\n")


@dataclass(frozen=True)
class WatchedWrites:
    """`belfry watch`, which prints the values too, or `redis-cli` subscribed to key events."""

    size: int

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        requests = request_count(seconds * min(0.5, 250 / self.size))
        if servers.system in BUILDS:
            output_of(servers.redis_cli("SET", "key:first", VALUE))
            listen, marker = servers.belfry_cli("watch", "--prefix", "key:", "--snapshot"), b"\n"
        else:
            output_of(servers.redis_cli("CONFIG", "SET", "notify-keyspace-events", "E$"))
            listen, marker = servers.redis_cli("SUBSCRIBE", "__keyevent@0__:set"), b"@"
        flags = f"-t set -r 1000 -d {self.size} -c {CLIENTS} -P {PIPELINE} -n {requests} -q"
        sample: Sample = {}
        with ThreadPoolExecutor() as threads, owned(spawn(listen)) as listener:
            assert listener.stdout
            read_until(listener.stdout.fileno(), marker, 1)
            with timed(servers, requests, sample):
                events = threads.submit(read_until, listener.stdout.fileno(), marker, requests)
                output_of(servers.redis_cli(*flags.split(), program="redis-benchmark"))
                events.result()
        output_of(servers.redis_cli("DEL", *(f"key:{number:012}" for number in range(1000))))
        if servers.system not in BUILDS:
            output_of(servers.redis_cli("CONFIG", "SET", "notify-keyspace-events", ""))
        return sample


def expiry(servers: Servers, _seconds: float) -> Sample:
    """1,000 keys expire a millisecond apart, beside 100,000 that have an hour to live."""
    due_keys, lead_ms, grace_ms = 1000, 500, 1000
    port = servers.by_role()[0].port
    fill(port, 100_000, "EX", 3600)
    delays: dict[str, float] = {}
    with key_events(servers.by_role()[-1].port, "Ex", "expired") as listener, Resp(port) as writer:
        first = round(time.time() * 1000) + lead_ms
        deadlines = range(first, first + due_keys)
        writer.pipeline([("SET", deadline, VALUE, "PXAT", deadline) for deadline in deadlines])
        if time.time() * 1000 > first:
            raise Failure(f"setting the keys took over {lead_ms} ms")
        with suppress(TimeoutError):
            while len(delays) < due_keys:
                listener.socket.settimeout(
                    max(1e-3, (deadlines[-1] + grace_ms) / 1e3 - time.time())
                )
                key = listener.read()[2]
                if key in delays:
                    raise Failure("a key expired twice")
                delays[key] = time.time() * 1000 - int(key)
    return {
        "missing": due_keys - len(delays),
        "early": sum(delay < 0 for delay in delays.values()),
        **({"worst_delay_ms": max(delays.values())} if len(delays) == due_keys else {}),
    }
