"""What a row of the benchmark is."""

from dataclasses import dataclass, field

from load import Load, Measure
from servers import Setup

RIVALS = ("Redis", "Valkey", "NATS")
ONE, THREE = Setup(), Setup(nodes=3)
DURABLE, THREE_DURABLE = Setup(durable=True), Setup(nodes=3, durable=True)
# Two runs of one build differ by about this much.
NOT_FALLEN = 0.9


@dataclass(frozen=True)
class Job:
    measure: Measure
    setup: Setup = ONE
    # Needs new servers for each round, or would leave them changed for the next row.
    fresh: bool = False


@dataclass(frozen=True)
class Row:
    name: str
    about: str
    job: Job
    # Which of results.METRICS compares the systems. Without one, only `limits` judge the row.
    metric: str | None = "deliveries"
    # The least ratio of belfry to the best rival.
    required: float | None = 1
    # The most that figures of belfry's may be.
    limits: dict[str, float] = field(default_factory=dict)
    rivals: tuple[str, ...] = RIVALS
    # What the rivals do, where they cannot do the same.
    rival_job: Job | None = None
    # The least ratio to an earlier belfry, which takes part only in rows that have one.
    of_previous: float | None = None
    # The least ratio to the bare relay, which takes part only in rows that have one.
    of_relay: float | None = None
    # A smaller job, to find how cost and memory grow.
    smaller: Job | None = None
    # Offer this share of the best rival's top rate.
    share_of_top_rate: float | None = None
    rounds: int | None = None
    seconds: float | None = None


def named(workload: str, flags: str = "", protocol: str = "resp2") -> Job:
    clustered = workload.startswith("cluster-") or workload == "latency"
    return Job(Load(f"{workload} {flags}".strip(), protocol), THREE if clustered else ONE)


def spread(channels: int, subscription: str = "channel") -> Job:
    flags = f"patterns --channels {channels} --subscription {subscription}"
    return Job(Load(flags), fresh=channels > 10_000)


def crowd(flags: str) -> Job:
    return Job(Load(flags), Setup(crowded=True), fresh=True)
