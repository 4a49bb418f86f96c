"""Measuring with `belfry bench`."""

import json
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from processes import HOST, Process, finish, owned, spawn
from servers import Node, Servers

Sample = dict[str, float]
# Measures running servers for about so many seconds.
Measure = Callable[[Servers, float], Sample]


def bench_command(
    servers: Servers, flags: str, protocol: str, seconds: float, nodes: list[Node] | None = None
) -> list[object]:
    if servers.system == "NATS":
        protocol = "nats"
    over_grpc = protocol in ("grpc", "grpc-unary", "client")
    ports = [node.grpc if over_grpc else node.port for node in nodes or servers.nodes]
    if "--cluster" in flags.split():
        ports = [servers.cluster_mode_port()]
    return [
        *[servers.machine.program("generator"), "bench", *flags.split(), "--json"],
        *["--protocol", protocol, "--node", ",".join(f"{HOST}:{port}" for port in ports)],
        *["--pid", ",".join(map(str, servers.pids)), "--duration", f"{seconds * 1000:.0f}ms"],
        *["--warmup", f"{min(seconds / 5, 1) * 1000:.0f}ms", *servers.login_flags()],
    ]


@dataclass(frozen=True)
class Load:
    """One run of the generator. NATS gets its own protocol in place of RESP."""

    flags: str
    protocol: str = "resp2"

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        command = bench_command(servers, self.flags, self.protocol, seconds)
        with owned(spawn(command)) as generator:
            if "--probe" in self.flags:
                put_probe_first(generator)
            return figures(json.loads(finish(generator, timeout=40 + 3 * seconds)))


def put_probe_first(generator: Process) -> None:
    """The probe's thread shares a core with the flood's, and must not wait out its time slices.

    Threads inherit their scheduling policy, so the flood's changes once the probe's has started.
    """
    while generator.poll() is None:
        if len(os.listdir(f"/proc/{generator.pid}/task")) > 1:
            os.sched_setscheduler(generator.pid, os.SCHED_IDLE, os.sched_param(0))
            return
        time.sleep(0.001)


def loads(report: dict[str, Any]) -> Sample:
    """How busy each core was, to show which one set the rate per wall second."""
    return {
        "server_load": sum(report["server_cpu_seconds"]) / report["seconds"],
        "generator_load": report["generator_cpu_seconds"] / report["seconds"],
    }


def figures(report: dict[str, Any]) -> Sample:
    memory = report["resident_bytes"]
    subscribers, published = report["subscribers"], report["published"]
    sample = {
        "per_cpu_second": report["deliveries_per_cpu_second"],
        "per_second": report["deliveries_per_second"],
        "publishes_per_second": published / report["seconds"],
        **loads(report),
        "resident_bytes": memory["after"],
        "bytes_per_subscriber": (memory["after"] - memory["before"]) / subscribers,
        "connects_per_second": subscribers / report["connect_seconds"],
    }
    # A few connections can be made between two ticks of the CPU clock.
    if connect_cpu := report["connect_cpu_seconds"]:
        sample["connects_per_cpu_second"] = subscribers / connect_cpu
    sample.update(report["probe_latency_us"] or report["latency_us"] or {})
    return sample
