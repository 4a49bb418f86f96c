"""Each feature through each interface: small and large, on one core and two, with and without TLS
and permissions. The seed draws the sizes."""

import math
import random
from collections.abc import Iterator
from dataclasses import replace

from keys import Pipelines, WatchedWrites
from load import Load, Measure
from piping import PublishedLines, StreamedLines
from rows import Job, Row
from servers import Setup
from stream_rows import Stream

FLOOR = 0.7
SMALL, LARGE = (20, 400), (4000, 100_000)
# What a publisher or a pipeline has in flight, well below the size at which Redis drops a client.
IN_FLIGHT_BYTES = 1 << 20
CLI_LINES = 50_000
# Any two of size, cores and security meet in all four ways.
CONDITIONS = {
    "small-tls": (SMALL, Setup(tls=True, users=True)),
    "large": (LARGE, Setup()),
    "small-2": (SMALL, Setup(two_cores=True)),
    "large-tls-2": (LARGE, Setup(tls=True, users=True, two_cores=True)),
}


def feature_rows(seed: int) -> list[Row]:
    draw, rows = random.Random(seed), []
    for condition, (sizes, setup) in CONDITIONS.items():
        size = round(math.exp(draw.uniform(*map(math.log, sizes))))
        said = [f"{size:,} B", *["TLS and permissions"] * setup.tls]
        said += ["the server on both cores"] * setup.two_cores
        for row in [*messages(size, setup), *keys(size, setup, draw), *streams(size, setup)]:
            name, about = f"{row.name}-{condition}", f"{row.about}; {', '.join(said)}"
            rows.append(replace(row, name=name, about=about, required=FLOOR))
    return rows


def in_flight(size: int, most: int) -> int:
    return min(most, IN_FLIGHT_BYTES // size)


def messages(size: int, setup: Setup) -> Iterator[Row]:
    three, shape = replace(setup, nodes=3), f"cluster-chat --bytes {size}"
    # The benchmark's Redis Cluster has no TLS.
    rivals = ("NATS",) if setup.tls else ("Redis", "NATS")
    for name, protocol in ("resp", "resp2"), ("grpc", "grpc"), ("client", "client"):
        job, about = Job(Load(shape, protocol), three), f"cluster-chat over {name}, with peer acks"
        yield Row(f"acks-{name}", about, job, rivals=rivals, rival_job=Job(Load(shape), three))

    shape = f"--subscribers 10 --bytes {size} --window {in_flight(size, 1024)}"
    job = Job(Load(f"{shape} --subscription shard"), setup)
    yield Row("shard", "10 subscribers of a shard channel", job, rivals=("Redis",))
    for name, load in [
        ("grpc", Load(f"{shape} --resumable", "grpc")),
        ("client", Load(shape, "client")),
    ]:
        job, about = Job(load, setup), f"10 resumable subscribers over {name}"
        rival = Job(Load(shape), setup)
        yield Row(f"resume-{name}", about, job, rivals=("Redis", "NATS"), rival_job=rival)
    job = Job(PublishedLines(size, CLI_LINES), setup)
    yield Row("resume-cli", "`belfry pub` to `belfry sub`", job, "commands", rivals=("Redis",))


def keys(size: int, setup: Setup, draw: random.Random) -> Iterator[Row]:
    def row(name: str, about: str, own: Measure, rival: Measure) -> Row:
        job, rival_job = (Job(measure, replace(setup, durable=True)) for measure in (own, rival))
        return Row(name, about, job, "commands", rivals=("Redis",), rival_job=rival_job)

    mix = f"get,set,hget,hset,del --seed {draw.getrandbits(32)} --value-bytes {size}"
    for name, about, shape in [
        ("pipeline", "in a pipeline", f"--pipeline {in_flight(size, 500)}"),
        ("keys", "one at a time from 50 connections", "--pipeline 1 --connections 50"),
    ]:
        resp, client = (Pipelines(f"{mix} {shape}", protocol) for protocol in ("resp2", "client"))
        yield row(f"{name}-resp", f"key commands {about}", resp, resp)
        yield row(f"{name}-client", "the same through the Rust client", client, resp)
    watch = WatchedWrites(size)
    yield row("watch-cli", "writes, each printed by `belfry watch`", watch, watch)


def streams(size: int, setup: Setup) -> Iterator[Row]:
    setup = replace(setup, durable=True)
    resp, lines = Job(Stream("resp2", size), setup), Job(StreamedLines(size, CLI_LINES), setup)
    for phase in "append", "consume":
        for name, job in ("resp", resp), ("client", Job(Stream("client", size), setup)):
            about = f"{phase} over {name}"
            yield Row(f"{phase}-{name}", about, job, phase, rivals=("Redis",), rival_job=resp)
        about = f"{phase} with `belfry stream`"
        yield Row(f"{phase}-cli", about, lines, f"{phase}_rate", rivals=("Redis",))
