"""Other interfaces, sizes and topologies, and latency at a fixed rate."""

import math
import random
from collections.abc import Iterator

from load import Load
from piping import PublishedLines
from rows import RIVALS, Job, Row, crowd, named, spread
from servers import Setup


def wide(seed: int) -> list[Row]:
    return [*interfaces(), *sizes(), *topologies(), *random_shapes(seed)]


def interfaces() -> Iterator[Row]:
    for name in "pipe", "fan":
        job, about = named(name, protocol="client"), f"{name} through the Rust client"
        yield Row(f"client-{name}", about, job, rival_job=named(name))
        job, about = named(name, protocol="resp3"), f"{name} over RESP3"
        yield Row(f"resp3-{name}", about, job, rivals=RIVALS[:2])
        job, about = named(name, "--subscription shard"), f"{name} on a shard channel"
        yield Row(f"shard-{name}", about, job, rivals=RIVALS[:2])
    job, about = named("chat", protocol="grpc"), "chat over gRPC streams"
    yield Row("grpc-chat", about, job, rival_job=named("chat"))
    about = "lines from `belfry pub` to `belfry sub`, or between two `redis-cli`"
    yield Row("pipes", about, Job(PublishedLines(), fresh=True), "commands", rivals=("Redis",))

    yield Row("users-pipe", "pipe as a named user", Job(Load("pipe"), Setup(users=True)))
    for name in "pipe", "fan", "chat":
        job = Job(Load(name), Setup(tls=True, users=True))
        yield Row(f"tls-{name}", f"{name} over TLS, as a named user", job)
    for name in "cluster-pipe", "cluster-chat":
        job = Job(Load(f"{name} --acked"), Setup(nodes=3, cluster_ack=True))
        about = f"{name} with counts from all nodes, which the rivals lack"
        yield Row(f"acked-{name}", about, job, required=None, rival_job=named(name))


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
    about = "a quiet channel beside fan at full speed"
    yield Row("quiet-beside-fan", about, named("fan", "--probe"), "tail")
