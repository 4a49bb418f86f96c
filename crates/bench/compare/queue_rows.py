"""The rows for job queues. Each is against one Redis that syncs every write, as belfry does."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from load import Sample, bench_command, loads
from processes import Failure, output_of, resident_bytes
from rows import DURABLE, THREE_DURABLE, Job, Row
from servers import Servers

BATCHES = "--producers 4 --workers 4 --batch 100"
SHAPES = {
    "list": ("list", "`LPUSH` and `BRPOP`: 25 producers and 25 workers, one job at a time, 128 B"),
    "list-1k": ("list --job-bytes 1KiB", "the same with jobs of 1 KiB"),
    "list-batches": (f"list {BATCHES}", "4 producers pipeline 100 jobs; 4 workers use `BLMPOP`"),
    "reliable": ("reliable", "as list, with `BLMOVE` and `LREM`"),
    "sorted-set": ("sorted-set", "as list, with `ZADD` and `BZPOPMIN`"),
    "sorted-set-batches": (f"sorted-set {BATCHES}", "as list-batches, with `ZADD` and `BZMPOP`"),
    "polled": (
        "polled --backlog 10000",
        "25 producers `ZADD` among 10,000 jobs; a poller uses `ZRANGEBYSCORE` and `ZREM`",
    ),
    "bullmq": ("bullmq", "as list, with BullMQ's scripts that add, fetch and finish a job"),
}


@dataclass(frozen=True)
class Queue:
    flags: str

    def __call__(self, servers: Servers, seconds: float) -> Sample:
        flags = f"--queue {self.flags} --patience 30s"
        command = bench_command(servers, flags, "resp2", seconds, servers.by_role())
        if self.flags == "bullmq":
            command += ["--bullmq-scripts", bullmq_scripts()]
        report = json.loads(output_of(command, timeout=120 + 3 * seconds))
        return {
            "per_second": report["jobs_per_second"],
            "per_cpu_second": report["jobs_per_cpu_second"],
            "resident_bytes": resident_bytes(servers.pids),
            **report["latency_us"],
            **loads(report),
        }


def bullmq_scripts() -> Path:
    package = find_spec("bullmq")
    if package is None or package.origin is None:
        raise Failure("this row needs BullMQ's scripts: pip install 'bullmq==3.*'")
    return Path(package.origin).with_name("commands")


def queue_rows() -> Iterator[Row]:
    for name, (flags, about) in SHAPES.items():
        one, three = Job(Queue(flags), DURABLE), Job(Queue(flags), THREE_DURABLE)
        yield Row(name, about, one, "jobs", 1, rivals=("Redis",))
        about = f"{name} on 3 nodes"
        yield Row(f"cluster-{name}", about, three, "jobs", 0.3, rivals=("Redis",), rival_job=one)

    for name, flags, about in [
        ("publish-script", "--producers 50", "`EVAL` that only publishes, from 50 connections"),
        ("publish-script-batches", BATCHES, "the same from 4 connections, 100 at a time"),
    ]:
        job = Job(Queue(f"publish-script {flags}"), DURABLE)
        yield Row(name, about, job, "jobs", 1, rivals=("Redis",))

    lone = Queue("list --producers 1 --workers 1 --ahead 1")
    one, three = Job(lone, DURABLE), Job(lone, THREE_DURABLE)
    about = "from `LPUSH` to the reply of a waiting `BRPOP`"
    yield Row("pop-latency", about, one, "median", None, rivals=("Redis",))
    about = "the same from the leader of 3 nodes to a follower"
    yield Row("cluster-pop-latency", about, three, "median", None, rivals=("Redis",), rival_job=one)

    for kind in "list", "sorted-set":
        small, large = (
            Job(Queue(f"{kind} {BATCHES} --backlog {backlog}"), DURABLE, fresh=True)
            for backlog in (100_000, 1_000_000)
        )
        about = f"{kind}-batches, from 100,000 waiting jobs to 1,000,000"
        limits = {"cost_growth": 2.0}
        yield Row(f"10x-{kind}", about, large, None, None, limits, rivals=(), smaller=small)
