"""The groups in which rows are run and reported."""

from dataclasses import dataclass

from feature_rows import feature_rows
from key_rows import key_rows
from pubsub_rows import core, more
from queue_rows import queue_rows
from rows import Job, Row
from servers import Setup
from soak import soak
from stream_rows import stream_rows
from wide_rows import latency, wide


@dataclass(frozen=True)
class Suite:
    title: str
    # The length of one measurement.
    seconds: float


SUITES = {
    "core": Suite("Publish and subscribe", 0.7),
    "more": Suite("gRPC, shard channels and scale", 0.5),
    "keys": Suite("Keys", 0.3),
    "streams": Suite("Streams", 0.4),
    "queues": Suite("Job queues and scripts", 0.5),
    "wide": Suite("Other interfaces and shapes", 0.3),
    "features": Suite("Each feature through each interface", 0.2),
    "latency": Suite("Latency at a fixed rate", 1),
    "soak": Suite("Soak", 1200),
}
DEFAULT_SUITES = ["core", "more", "keys", "streams", "queues"]


def rows_by_suite(seed: int) -> dict[str, list[Row]]:
    about = "3 nodes, all protocols, writes, churn and link resets; every delivery checked"
    job = Job(soak, Setup(nodes=3, proxied=True, short_history=True), fresh=True)
    limits = {"failed_writes": 0, "memory_growth": 1.1}
    return {
        "core": [*core()],
        "more": [*more()],
        "keys": key_rows(seed),
        "streams": [*stream_rows()],
        "queues": [*queue_rows()],
        "wide": wide(seed),
        "features": feature_rows(seed),
        "latency": [*latency()],
        "soak": [Row("soak", about, job, None, None, limits, (), rounds=1)],
    }
