"""belfry against a real Redis 8.8. BELFRY_SEEDS=1000 tries more sequences than the usual few."""

import contextlib
import os
import random
from itertools import chain

import pytest
from differential.commands import FIRST_MS, Commands, parse
from differential.compare import compare
from differential.forms import ALL_KEYS, AUTO_ID_FORMS, CHOICES, FORMS, STREAMS
from differential.wire import Connection

SEEDS = range(int(os.environ.get("BELFRY_SEEDS", "8")))
ROUNDS = 150
# For each type, the command that adds to it, the kind of its keys, and an element's words.
COLLECTIONS = {
    "lists": ("RPUSH", "list", lambda number: [number % 9]),
    "sets": ("SADD", "set", lambda number: [number]),
    "sorted sets": ("ZADD", "zset", lambda number: [number % 40 / 4, number]),
}
END = b"end of round"


@pytest.fixture
def connect(cluster, spawn, eventually, tmp_path_factory):
    """connect(node, protocol) gives a connection to that belfry node and one to Redis."""
    folder = tmp_path_factory.mktemp("redis")
    path = folder / "socket"
    # Redis ends a blocked command's timeout only at its next tick.
    flags = ["--port", 0, "--unixsocket", path, "--save", "", "--hz", 500]
    spawn("redis-server", *flags, "--dir", folder)
    eventually("Redis", path.exists)
    with contextlib.ExitStack() as stack:

        def both(node, protocol=2):
            addresses = [(cluster[node].host, cluster[node].resp_port), str(path)]
            pair = [Connection(address, protocol) for address in addresses]
            for connection in pair:
                stack.callback(connection.close)
            assert pair[1].hello[1][3][1].startswith(b"8.8."), "the oracle must be Redis 8.8"
            return pair

        yield both


def subscribe(pair):
    for connection in pair:
        connection.send([["PSUBSCRIBE", "__*"]])
    assert pair[0].read() == pair[1].read()


def messages_until_end(subscriber):
    messages = []
    while (message := subscriber.read())[1][-1] != ("$", END):
        messages.append(tuple(part for _, part in message[1][1:]))
    return messages


def compare_events(client, subscribers, batch):
    # A transaction that writes publishes in order with key events.
    for connection in client:
        connection.pipeline([["MULTI"], ["DEL", END], ["PUBLISH", "__", END], ["EXEC"]])
    ours, theirs = map(messages_until_end, subscribers)
    assert ours == theirs, f"after {batch!r:.3000}"


@pytest.mark.parametrize("seed", SEEDS)
def test_replies_and_events(connect, seed):
    chance = random.Random(seed)
    commands = Commands(chance)
    clients = [connect(node, protocol) for node, protocol in enumerate([2, 3, 2])]
    flags = CHOICES["flags"][seed % 4]
    compare(clients[0], [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", flags]])
    subscribers = connect(seed % 3)
    subscribe(subscribers)

    for _ in range(ROUNDS):
        client = chance.choice(clients)
        batch = [commands.command() for _ in range(chance.choice([1, 3, 20, 40]))]
        if chance.random() < 0.1:
            batch.insert(chance.randrange(len(batch)), ["SELECT", chance.choice(CHOICES["db"])])
        if chance.random() < 0.2:
            batch = [["MULTI"], *batch[:8], [chance.choice(["EXEC"] * 9 + ["DISCARD"])]]
            if chance.random() < 0.5:
                compare(client, [["WATCH", *chance.sample(ALL_KEYS, 2)]])
                rival = [commands.command(may_swap=False) for _ in range(4)]
                compare(chance.choice(clients), rival)
        compare(client, batch)
        compare_events(client, subscribers, batch)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("sealed", [False, True], ids=["in memory", "sealed"])
def test_streams(connect, sealed, seed):
    """Streams that live long enough to fill Redis's nodes, or belfry's blocks."""
    chance = random.Random(seed)
    commands = Commands(chance, ["streams"], spoiled=0.02)
    clients = [connect(node, protocol) for node, protocol in enumerate([2, 3, 2])]
    compare(clients[0], [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEAnocm"]])
    subscribers = connect(seed % 3)
    subscribe(subscribers)
    for _ in range(ROUNDS // 3):
        batch = []
        if chance.random() < 0.3:
            stream, value = chance.choice(STREAMS), chance.randbytes(40_000 if sealed else 4)
            for _ in range(chance.randrange(10 if sealed else 150)):
                batch.append(["XADD", stream, *commands.fill("newid"), "f", value])
        batch += [commands.draw(commands.forms) for _ in range(30)]
        for _ in range(3):
            append = commands.draw(parse(AUTO_ID_FORMS))
            batch += [["XADD", key, f"{FIRST_MS}-*", "f", "v"] for key in append[1:2]] + [append]
        if sealed:
            # Where `~` stops depends on the sizes of nodes and blocks.
            batch = [command for command in batch if "~" not in command]
        client = chance.choice(clients)
        if chance.random() < 0.1:
            compare(client, [["WATCH", chance.choice(STREAMS)]])
            compare(chance.choice(clients), [batch.pop(-7)])
            batch = [["MULTI"], *batch, ["EXEC"]]
        compare(client, batch)
        compare_events(client, subscribers, batch)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", COLLECTIONS)
def test_collections(connect, name, seed):
    """In odd seeds they outgrow Redis's compact encodings, and one node of belfry's trees."""
    chance = random.Random(seed)
    commands, generic = Commands(chance, [name], spoiled=0.02), Commands(chance, ["keys"])
    add, kind, element = COLLECTIONS[name]
    clients = [connect(node, protocol) for node, protocol in enumerate([2, 3, 2])]
    compare(clients[0], [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEAnocm"]])
    subscribers = connect(seed % 3)
    subscribe(subscribers)
    for _ in range(ROUNDS // 3):
        batch = [chance.choice([commands] * 15 + [generic]).command() for _ in range(30)]
        if seed % 2 and chance.random() < 0.3:
            numbers = chance.sample(range(800), chance.randrange(1, 200))
            batch.insert(0, [add, *commands.fill(kind), *chain(*map(element, numbers))])
        client = chance.choice(clients)
        if chance.random() < 0.2:
            compare(client, [["WATCH", *commands.fill(kind)]])
            compare(chance.choice(clients), [batch.pop()])
            batch = [["MULTI"], *batch, ["EXEC"]]
        compare(client, batch)
        compare_events(client, subscribers, batch)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", FORMS)
def test_wrong_and_repeated_arguments(connect, name, seed):
    """On a RESP3 connection that hears its own events, each of which has its place."""
    chance = random.Random(seed)
    commands, neighbours = Commands(chance, [name], spoiled=0.5), Commands(chance, spoiled=0)
    client = connect(seed % 3, 3)
    compare(client, [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEASTIVnocm"]])
    subscribe(client)
    for _ in range(ROUNDS // 5):
        batch = [chance.choice([commands, commands, neighbours]).command() for _ in range(50)]
        compare(client, [*batch, ["PING"]])


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("protocol", [2, 3])
def test_any_mix_in_a_pipeline(connect, protocol, seed):
    """Transactions that are well-formed or not, publishes and settings among key commands."""
    chance = random.Random(seed)
    commands = Commands(chance)
    client = connect(seed % 3, protocol)
    compare(client, [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", "KEASTIVnocm"]])
    if protocol == 3:
        subscribe(client)
    for _ in range(ROUNDS):
        batch = [
            commands.session_command() if chance.random() < 0.4 else commands.command(False)
            for _ in range(chance.choice([1, 5, 30]))
        ]
        compare(client, [*batch, ["PING"]], inline=chance.random() < 0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_globs(connect, seed):
    chance = random.Random(seed)

    def text(alphabet, longest):
        return "".join(chance.choices(alphabet, k=chance.randint(0, longest)))

    names = sorted({text("aabbc]^-\\*", 4) for _ in range(200)})
    patterns = sorted({text("aabc**??[[]]^-\\", 7) for _ in range(300)})
    client, subscribers = connect(0), connect(1)
    compare(client, [["CONFIG", "SET", "notify-keyspace-events", ""], ["FLUSHALL"]])
    compare(client, [["SET", name, 1] for name in names])
    compare(client, [["KEYS", pattern] for pattern in patterns])

    compare(subscribers, [["SUBSCRIBE", END], *(["PSUBSCRIBE", pattern] for pattern in patterns)])
    for connection in client:
        connection.pipeline([*(["PUBLISH", name, ""] for name in names), ["PUBLISH", END, END]])
    ours, theirs = (sorted(messages_until_end(subscriber)) for subscriber in subscribers)
    assert ours == theirs
    assert len(ours) > len(names)
