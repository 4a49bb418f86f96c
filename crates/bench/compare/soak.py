"""Mixed traffic for a long time, while subscribers come and go and links are reset."""

import json
import random
import statistics
import time
from contextlib import ExitStack

from load import Sample, bench_command
from processes import Failure, finish, owned, resident_bytes, spawn
from resp import Refused, Resp
from servers import Servers

# Each is a run of the checking generator, with its publishes per second.
TRAFFIC = [
    ("resp2", "cluster-pipe --churn 10", 6000),
    ("resp3", "--publishers 3 --subscribers 6 --channels 1000 --subscription prefix", 2000),
    ("resp2", "--publishers 3 --subscribers 3 --bytes 100kB --window 16", 10),
    ("grpc", "cluster-chat --publishers 6 --subscribers 24 --window 256 --churn 5", 300),
    ("client", "cluster-pipe --acked", 500),
]
STEP_SECONDS = 0.1
RESET_SECONDS = 10


def soak(servers: Servers, seconds: float) -> Sample:
    with ExitStack() as stack:
        generators = []
        for protocol, shape, rate in TRAFFIC:
            flags = f"{shape} --rate {rate} --relaxed --patience 30s"
            command = bench_command(servers, flags, protocol, seconds)
            generators.append(stack.enter_context(owned(spawn(command))))
        writer = Writer([stack.enter_context(Resp(node.port)) for node in servers.nodes])

        memory, resets = [], 0
        start = last_reset = time.monotonic()
        while time.monotonic() - start < seconds and not any(run.poll() for run in generators):
            writer.step()
            memory.append(resident_bytes(servers.pids))
            if time.monotonic() - last_reset > min(RESET_SECONDS, seconds / 4):
                chosen = random.sample(servers.proxies, random.randint(1, len(servers.proxies)))
                resets += sum(proxy.reset() for proxy in chosen)
                last_reset = time.monotonic()
            time.sleep(STEP_SECONDS)

        generators.sort(key=lambda run: not run.poll())
        reports = [json.loads(finish(run, timeout=60)) for run in generators]
        writer.step()

    # The first quarter is left for buffers and rings to reach their working size.
    quarter = max(1, len(memory) // 4)
    early = statistics.median(memory[-3 * quarter :][:quarter])
    late = statistics.median(memory[-quarter:])
    return {
        "minutes": seconds / 60,
        "deliveries": sum(report["deliveries"] for report in reports),
        "churned": sum(report["churned"] for report in reports),
        "writes": writer.writes,
        "failed_writes": writer.failed,
        "connections_reset": resets,
        "early_bytes": early,
        "late_bytes": late,
        "memory_growth": late / early,
    }


class Writer:
    """Counts up one key on each node in turn, and writes keys that soon expire."""

    def __init__(self, connections: list[Resp]) -> None:
        self.connections = connections
        self.count = self.writes = self.failed = self.in_doubt = 0

    def step(self) -> None:
        connection = random.choice(self.connections)
        try:
            connection.call("SET", f"brief:{self.writes}", "value", "PX", 1000)
            count = connection.call("INCR", "count")
        except Refused:
            self.failed += 1
            self.in_doubt += 1
            return
        if not 1 <= count - self.count <= 1 + self.in_doubt:
            raise Failure(f"INCR went from {self.count} to {count}")
        self.in_doubt -= count - self.count - 1
        self.count = count
        self.writes += 2
