"""What is measured, and what belfry must reach."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import keys
from load import Load, Measure
from piping import lines_through_pipes
from servers import Setup
from soak import soak

# The default length of one measurement in each suite.
SECONDS = {"core": 1.0, "more": 0.7, "wide": 0.3, "latency": 1.0, "soak": 1200.0}
RIVALS = ("Redis", "Valkey", "NATS")
ONE, THREE, DURABLE = Setup(), Setup(nodes=3), Setup(durable=True)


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
    # The same job at a tenth of the size, to find how cost and memory grow.
    tenth: Job | None = None
    # Offer this share of the best rival's top rate.
    share_of_top_rate: float | None = None
    rounds: int | None = None


def named(workload: str, flags: str = "", protocol: str = "resp2") -> Job:
    clustered = workload.startswith("cluster-") or workload == "latency"
    return Job(Load(f"{workload} {flags}".strip(), protocol), THREE if clustered else ONE)


def spread(channels: int, subscription: str = "channel") -> Job:
    flags = f"patterns --channels {channels} --subscription {subscription}"
    return Job(Load(flags), fresh=channels > 10_000)


def crowd(flags: str) -> Job:
    return Job(Load(flags), Setup(crowded=True), fresh=True)


def core() -> Iterator[Row]:
    for name, about, required in [
        ("pipe", "1 publisher, 1 subscriber, 64 B, window 4,096", 5),
        ("fan", "1 publisher, 100 subscribers, 128 B, window 1,024", 4),
        ("patterns", "10,000 prefix patterns on 20 connections, 128 B, window 1,024", 4),
        ("chat", "50 publishers, 50 channels of 10 subscribers, 256 B, window 1", 1),
        ("large", "1 publisher, 10 subscribers, 64 KiB, window 16", 1.3),
        ("cluster-pipe", "3 nodes, 3 publishers, 3 subscribers, 64 B, window 4,096", 5),
        ("cluster-fan", "3 nodes, 3 publishers, 90 subscribers, 128 B, window 512", 5),
        ("cluster-chat", "3 nodes, 48 publishers, 8 channels of 6, 256 B, window 1", 1.4),
    ]:
        yield Row(name, about, named(name), required=required)
    yield Row("latency", "3 nodes, one message at a time, node to node", named("latency"), "median")


def more() -> Iterator[Row]:
    for name in "pipe", "fan", "cluster-fan":
        job, about = named(name, protocol="grpc"), f"{name} over gRPC streams"
        yield Row(f"grpc-{name}", about, job, required=2, rival_job=named(name))

    # With the publisher, these are the 10,000 clients that Redis allows by default.
    idle = Job(Load("--subscribers 9999 --channels 9999 --window 1 --idle 500ms"), fresh=True)
    yield Row("idle-memory", "10,000 connections, a channel each", idle, "memory", required=2)

    durable = Job(keys.Commands("set"), DURABLE, fresh=True)
    one = Row("durable-set", "SET, synced to disk", durable, "commands", rivals=("Redis",))
    yield one
    yield replace(
        one,
        name="cluster-durable-set",
        about="the same on 3 nodes, against one Redis",
        job=replace(durable, setup=THREE),
        rival_job=durable,
        required=0.4,
    )

    limits: dict[str, float] = {"missing": 0, "early": 0, "worst_delay_ms": 100}
    about = "1,000 `expired` events beside 100,000 other TTLs, awaited for a second more"
    job = Job(keys.expiry, fresh=True)
    yield Row("expiry", about, job, None, None, limits, rivals=("Redis", "Valkey"), rounds=1)

    def channels(count: int) -> Job:
        return spread(count)

    def patterns(count: int) -> Job:
        return spread(count, "prefix")

    def connections(count: int) -> Job:
        return crowd(f"--subscribers {count} --channels {count} --window 1000")

    def filled(count: int) -> Job:
        return Job(keys.Commands("set", count, filled=True))

    for what, size, make in [
        ("channels", 10_000, channels),
        ("patterns", 10_000, patterns),
        ("connections", 1000, connections),
        ("keys", 50_000, filled),
    ]:
        small, large = (replace(make(count), fresh=True) for count in (size, size * 10))
        limits = {"cost_growth": 2, "memory_growth": 10}
        about = f"from {size:,} {what} to {size * 10:,}"
        yield Row(f"10x-{what}", about, large, None, None, limits, rivals=(), tenth=small)


def interfaces() -> Iterator[Row]:
    for name in "pipe", "fan":
        job, about = named(name, protocol="client"), f"{name} through the Rust client"
        yield Row(f"client-{name}", about, job, rival_job=named(name))
        job, about = named(name, protocol="resp3"), f"{name} over RESP3"
        yield Row(f"resp3-{name}", about, job, rivals=RIVALS[:2])
        job, about = named(name, "--subscription shard"), f"{name} on a shard channel"
        yield Row(f"shard-{name}", about, job, rivals=RIVALS[:2])
    for protocol, about in ("grpc", "gRPC streams"), ("grpc-unary", "one gRPC call per publish"):
        job, about = named("chat", protocol=protocol), f"chat over {about}"
        yield Row(f"{protocol}-chat", about, job, rival_job=named("chat"))
    about = "lines from `belfry pub` to `belfry sub`, or between two `redis-cli`"
    yield Row("pipes", about, Job(lines_through_pipes, fresh=True), "commands", rivals=("Redis",))

    yield Row("users-pipe", "pipe as a named user", Job(Load("pipe"), Setup(users=True)))
    for name in "pipe", "fan", "chat":
        job = Job(Load(name), Setup(tls=True, users=True))
        yield Row(f"tls-{name}", f"{name} over TLS, as a named user", job)
    for name in "cluster-pipe", "cluster-chat":
        job = Job(Load(f"{name} --acked"), Setup(nodes=3, cluster_ack=True))
        about = f"{name} with cluster acks, which the rivals lack"
        yield Row(f"acked-{name}", about, job, required=None, rival_job=named(name))


def key_traffic() -> Iterator[Row]:
    events = Job(keys.notifications, DURABLE, fresh=True)
    writes = Job(keys.Commands("set", on_follower=True), DURABLE, fresh=True)
    reads = Job(keys.Commands("get", filled=True, on_follower=True), DURABLE, fresh=True)
    watched = replace(events, measure=keys.watch)
    for name, about, job, setup, rival_job in [
        ("notifications", "durable SETs, each with an event", events, DURABLE, events),
        ("cluster-notifications", "the same, heard on a follower", events, THREE, events),
        ("watch", "the same, through `belfry watch` on one node", watched, DURABLE, events),
        ("follower-set", "durable SET on a follower, against one Redis", writes, THREE, writes),
        ("follower-get", "linearizable GET on a follower, against one Redis", reads, THREE, reads),
    ]:
        job = replace(job, setup=setup)
        yield Row(name, about, job, "commands", None, rivals=("Redis",), rival_job=rival_job)


def sizes() -> Iterator[Row]:
    for size, window in ("16B", 4096), ("1KiB", 1024), ("16KiB", 128), ("512KiB", 8):
        job = named("pipe", f"--bytes {size} --window {window}")
        yield Row(f"payload-{size}", f"pipe with payloads of {size}, window {window:,}", job)
    about = "pipe with payloads of 4MiB, past NATS's limit, window 2"
    yield Row("payload-4MiB", about, named("pipe", "--bytes 4MiB --window 2"), rivals=RIVALS[:2])
    for count in 100, 10_000, 1_000_000:
        yield Row(f"channels-{count}", f"{count:,} channels on 20 connections", spread(count))
    # Redis and Valkey try every pattern on every publish, and would take minutes.
    for kind, example in ("prefix", "name.*"), ("suffix", "*.name"), ("infix", "*.name.*"):
        about = f"100,000 patterns like `{example}` on 20 connections"
        yield Row(f"patterns-{kind}", about, spread(100_000, kind), rivals=("NATS",))
    about = "10,000 subscribers of one channel, and 200 a second who join and leave"
    yield Row("crowd", about, crowd("fan --subscribers 10000 --window 16 --churn 200"))
    storm = crowd("--subscribers 5000 --channels 5000 --window 1 --storm")
    yield Row("storm", "5,000 subscribers drop and return at once", storm, "connects")


def topologies() -> Iterator[Row]:
    for prefix, window in ("nodes", 4096), ("unbatched-nodes", 1):
        for nodes in 1, 3, 5, 9:
            job = Job(Load(f"--subscribers 9 --window {window}"), Setup(nodes=nodes))
            about = f"1 publisher, 9 subscribers, nodes {nodes}, window {window:,}"
            yield Row(f"{prefix}-{nodes}", about, job)
    for name in "pipe", "fan", "chat":
        job = Job(Load(name), Setup(two_cores=True))
        yield Row(f"two-threads-{name}", f"{name}, with the server on both cores", job)


def random_shapes(seed: int) -> Iterator[Row]:
    draw = random.Random(seed)

    def up_to(most: int, least: int = 1) -> int:
        return round(math.exp(draw.uniform(math.log(least), math.log(most))))

    for number in range(1, 7):
        nodes, publishers, subscribers = draw.choice([1, 3]), up_to(32), up_to(300)
        channels, size = up_to(2000), up_to(16_384, least=16)
        kind = draw.choice(["channel", "channel", "prefix", "suffix"])
        # Keeps what is in flight below the size at which Redis drops a subscriber.
        window = min(up_to(2048), max(1, (4 << 20) // (size * publishers)))
        flags = (
            f"--publishers {publishers} --subscribers {subscribers} --channels {channels}"
            f" --subscription {kind} --bytes {size} --window {window}"
        )
        about = (
            f"nodes {nodes}, publishers {publishers}, subscribers {subscribers},"
            f" channels {channels:,} (by {kind}), {size:,} B, window {window:,}"
        )
        yield Row(f"random-{seed}-{number}", about, Job(Load(flags), Setup(nodes=nodes)))


def latency() -> Iterator[Row]:
    for name in "pipe", "fan", "chat", "cluster-pipe", "cluster-fan":
        for share in 0.1, 0.5:
            about = f"{name} at {share:.0%} of the best rival's top rate"
            yield Row(
                f"{name}-at-{share * 100:.0f}", about, named(name), "tail", share_of_top_rate=share
            )
    for name in "pipe", "fan", "cluster-pipe":
        about = f"a quiet channel beside {name} at full speed"
        yield Row(f"quiet-beside-{name}", about, named(name, "--probe"), "tail")


def suites(seed: int) -> dict[str, list[Row]]:
    about = "3 nodes, all protocols, writes, churn and link resets; every delivery checked"
    job = Job(soak, Setup(nodes=3, proxied=True, short_history=True), fresh=True)
    limits = {"failed_writes": 0, "memory_growth": 1.1}
    return {
        "core": [*core()],
        "more": [*more()],
        "wide": [*interfaces(), *key_traffic(), *sizes(), *topologies(), *random_shapes(seed)],
        "latency": [*latency()],
        "soak": [Row("soak", about, job, None, None, limits, (), rounds=1)],
    }
