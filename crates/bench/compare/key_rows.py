"""The rows for keys. Each is against one Redis that syncs every write, as belfry does."""

import random
from collections.abc import Iterator
from dataclasses import replace

import keys
from key_memory import key_memory
from keys import Commands, Pipelines
from rows import DURABLE, NOT_FALLEN, THREE_DURABLE, Job, Row

READS = ["get", "hget"]
WRITES = ["set", "inline-set", "del", "incr", "hset"]
TRANSACTIONS = ["multi", "multi-publish"]
MIXES = 3


def key_rows(seed: int) -> list[Row]:
    return [*pipelines(), *mixes(seed), *many_connections(), *events(), *memory()]


def against_redis(name: str, about: str, job: Job, rival: Job, required: float | None) -> Row:
    return Row(name, about, job, "commands", required, rivals=("Redis",), rival_job=rival)


def through_each_node(name: str, about: str, load: Pipelines) -> Iterator[Row]:
    rival = Job(replace(load, protocol="resp2") if load.protocol == "grpc" else load, DURABLE)
    yield against_redis(name, about, Job(load, DURABLE), rival, 0.8)
    for role in "leader", "follower":
        job = Job(replace(load, on_follower=role == "follower"), THREE_DURABLE)
        yield against_redis(f"{name}-{role}", f"the same on 3 nodes, to a {role}", job, rival, 0.3)


def pipelines() -> Iterator[Row]:
    for name, about, load in [
        ("set", "`SET`", Pipelines("set")),
        ("inline-set", "`SET`, inline", Pipelines("inline-set")),
        ("multi", "`MULTI`, `SET`, `EXEC`", Pipelines("multi")),
        ("set-publish", "`SET`, `PUBLISH`", Pipelines("set,publish")),
        ("set-ping", "`SET`, `PING`", Pipelines("set,ping")),
        ("subscribed-set", "`SET`, while subscribed", Pipelines("set --subscribed", "resp3")),
    ]:
        yield from through_each_node(name, about, load)


def mixes(seed: int) -> Iterator[Row]:
    """Each mix has every kind of command, in shares and an order that the seed decides."""
    draw = random.Random(seed)

    def mix(name: str, kinds: list[list[str]], protocol: str) -> Iterator[Row]:
        chosen = [each for kind in kinds for each in draw.sample(kind, draw.randint(1, len(kind)))]
        shares = {command: draw.randint(1, 8) for command in chosen}
        commands = ",".join(command for command, share in shares.items() for _ in range(share))
        about = ", ".join(f"{share} {command}" for command, share in shares.items())
        about = f"at random: {about}" + ", over gRPC" * (protocol == "grpc")
        load = Pipelines(f"{commands} --seed {draw.getrandbits(32)}", protocol)
        return through_each_node(name, about, load)

    for number in range(1, MIXES + 1):
        kinds = [READS, WRITES, TRANSACTIONS, ["publish"], ["ping"]]
        yield from mix(f"mix-{number}", kinds, "resp2")
    yield from mix("grpc-mix", [READS, ["set", "hset"], ["del"], ["publish"]], "grpc")


def many_connections() -> Iterator[Row]:
    get, put = (Pipelines(f"{name} --connections 50 --pipeline 1") for name in ("get", "set"))
    about = "`GET`, one at a time from 50 connections, to a follower of 3 nodes"
    job = Job(replace(get, on_follower=True), THREE_DURABLE)
    row = against_redis("unpipelined-get", about, job, Job(get, DURABLE), 0.7)
    yield replace(row, metric="command_cost", of_previous=NOT_FALLEN)
    about, job = "`SET`, one at a time from 50 connections", Job(put, DURABLE)
    yield replace(against_redis("unpipelined-set", about, job, job, 0.9), of_previous=NOT_FALLEN)
    about, job = "`redis-benchmark -t set -c 50 -P 16`", Job(Commands("set"), DURABLE, fresh=True)
    yield against_redis("durable-set", about, job, job, 1)
    about, clustered = "the same on 3 nodes, to a leader", replace(job, setup=THREE_DURABLE)
    yield against_redis("cluster-durable-set", about, clustered, job, 0.4)


def events() -> Iterator[Row]:
    one = Job(keys.notifications, DURABLE, fresh=True)
    three, watched = replace(one, setup=THREE_DURABLE), replace(one, measure=keys.watch)
    yield against_redis("notifications", "durable-set, with an event for each", one, one, 1)
    about = "the same on 3 nodes, heard on a follower"
    yield against_redis("cluster-notifications", about, three, one, 1)
    yield against_redis("watch", "the same on one node, through `belfry watch`", watched, one, None)

    limits: dict[str, float] = {"missing": 0, "early": 0, "worst_delay_ms": 100}
    about = "1,000 `expired` events beside 100,000 other TTLs, awaited for a second more; one round"
    job = Job(keys.expiry, fresh=True)
    yield Row("expiry", about, job, None, None, limits, rivals=("Redis", "Valkey"), rounds=1)


def memory() -> Iterator[Row]:
    """The rows share one measurement."""
    rival = Job(key_memory, DURABLE, fresh=True)
    job = replace(rival, setup=THREE_DURABLE)
    for name, metric, about, required in [
        ("memory-idle", "idle_bytes", "idle", None),
        ("memory-keys", "filled_bytes", "with 300,000 keys of 16 B", None),
        ("memory-per-key", "bytes_per_key", "what each of those keys adds", 1 / 1.5),
        ("memory-large", "large_bytes", "then ten 16 MiB writes of one key, and 2 s", None),
        ("memory-flushed", "flushed_bytes", "then `FLUSHALL`, and 3 s", None),
        ("large-write-cpu", "large_write_us", "one of those 16 MiB writes", None),
    ]:
        yield replace(against_redis(name, about, job, rival, required), metric=metric)
