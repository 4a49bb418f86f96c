"""The main publish and subscribe rows, and what belfry must reach on them."""

from collections.abc import Iterator
from dataclasses import replace

import keys
from load import Load
from rows import NOT_FALLEN, RIVALS, THREE, Job, Row, crowd, named, spread
from servers import Setup
from subscribing import subscribe_pipeline


def beside_relay(row: Row) -> Row:
    return replace(row, of_relay=0.9)


def core() -> Iterator[Row]:
    for name, about, required in [
        ("pipe", "1 publisher, 1 subscriber, 64 B, window 4,096", 8),
        ("fan", "1 publisher, 100 subscribers, 128 B, window 1,024", 4.5),
        ("patterns", "10,000 prefix patterns on 20 connections, 128 B, window 1,024", 5),
        ("chat", "50 publishers, 50 channels of 10 subscribers, 256 B, window 1", 1.3),
        ("large", "1 publisher, 10 subscribers, 64 KiB, window 16", 1.4),
    ]:
        row = Row(name, about, named(name), required=required, of_previous=NOT_FALLEN)
        yield beside_relay(row) if name == "chat" else row
    for name, about, required in [
        ("cluster-pipe", "3 nodes, 3 publishers, 3 subscribers, 64 B, window 4,096", 8),
        ("cluster-fan", "3 nodes, 3 publishers, 90 subscribers, 128 B, window 512", 5),
        ("cluster-chat", "3 nodes, 48 publishers, 8 channels of 6, 256 B, window 1", 1.5),
    ]:
        row = Row(name, about, named(name), required=required, of_previous=0)
        yield beside_relay(row) if name == "cluster-chat" else row
    about = "3 nodes, one message at a time, node to node"
    yield beside_relay(Row("latency", about, named("latency"), "median", 1.15, of_previous=0))
    about = "5 nodes, 50 channels, each from 1 publisher to 1 subscriber on the next node"
    job = Job(Load("sparse"), Setup(nodes=5))
    yield beside_relay(Row("sparse", f"{about}, 256 B, window 1", job, required=1.2, of_previous=0))
    job = replace(job, measure=Load("sparse --skip-nodes 0"))
    about = "sparse, with each subscriber on its publisher's node"
    yield beside_relay(Row("sparse-local", about, job, required=None, of_previous=0))


def shard_scale() -> Iterator[Row]:
    three, nine = (Job(Load("shard-scale --cluster"), Setup(nodes=nodes)) for nodes in (3, 9))
    for job in three, nine:
        nodes = job.setup.nodes
        about = f"{nodes} nodes, 900 shard channels, each with its publisher and subscriber"
        about += " on the node of its slot, 64 B, window 512"
        yield Row(f"shard-scale-{nodes}", about, job, required=5, rivals=RIVALS[:2])
    about, limits = "shard-scale, from 3 nodes to 9", {"cost_growth": 1.2}
    yield Row("shard-scale-growth", about, nine, None, None, limits, rivals=(), smaller=three)


def more() -> Iterator[Row]:
    for name in "pipe", "fan", "cluster-fan":
        job, about = named(name, protocol="grpc"), f"{name} over gRPC streams"
        yield Row(f"grpc-{name}", about, job, required=4, rival_job=named(name), of_previous=0)
        job = Job(Load(f"{name} --resumable", protocol="grpc"), job.setup)
        yield Row(
            f"resumable-{name}",
            f"grpc-{name} with every subscriber resumable",
            job,
            required=None,
            rival_job=named(name),
        )
    job, about = named("chat", protocol="grpc-unary"), "chat over one gRPC call per publish"
    yield Row("grpc-unary-chat", about, job, required=1.2, rival_job=named("chat"), of_previous=0)

    yield from shard_scale()

    for name in "pipe", "cluster-pipe":
        about, job = f"a quiet channel beside {name} at full speed", named(name, "--probe")
        yield Row(f"quiet-beside-{name}", about, job, "tail", seconds=1)

    about = "3 nodes, one connection subscribes to 100,000 new channels in a pipeline"
    job = Job(subscribe_pipeline, THREE)
    yield Row("subscribe", about, job, "commands", None, rivals=RIVALS[:2], of_previous=0.5)

    # With the publisher, these are the 10,000 clients that Redis allows by default.
    shape = "--subscribers 9999 --channels 9999 --window 9999"
    # Redis and Valkey shrink a client's buffers once it has been idle for about 7 s.
    idle = Job(Load(f"{shape} --idle 10s"), Setup(two_cores=True), fresh=True)
    about = "10,000 connections, a channel each, 10 s after their last message; one round"
    yield Row("idle-memory", about, idle, "memory", required=2, rounds=1, seconds=0.05)

    yield from growth()


def growth() -> Iterator[Row]:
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
        limits = {"cost_growth": 2.0, "memory_growth": 10}
        about = f"from {size:,} {what} to {size * 10:,}"
        yield Row(f"10x-{what}", about, large, None, None, limits, rivals=(), smaller=small)
