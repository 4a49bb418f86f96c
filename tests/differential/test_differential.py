"""belfry against a real Redis 8.8. BELFRY_SEEDS=1000 tries more sequences than the usual few."""

import contextlib
import os
import random
import re

import pytest
from differential.commands import CHOICES, HASHES, KEYS, Commands
from differential.wire import Connection

SEEDS = range(int(os.environ.get("BELFRY_SEEDS", "8")))
ROUNDS = 150
END = b"end of round"
# How far apart the two servers may be in a reply that depends on the clock.
TOLERANCE_SECONDS = 120
TIMES = {"TTL": 1, "EXPIRETIME": 1, "PTTL": 1000, "PEXPIRETIME": 1000}


@pytest.fixture
def connect(cluster, spawn, eventually, tmp_path_factory):
    """connect(node, protocol) gives a connection to that belfry node and one to Redis."""
    folder = tmp_path_factory.mktemp("redis")
    path = folder / "socket"
    spawn("redis-server", "--port", 0, "--unixsocket", path, "--save", "", "--dir", folder)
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


def comparable(command, reply):
    """The reply, with whatever Redis leaves unordered put in order."""
    kind, content = reply
    if kind == "-":
        # Errors that quote the client differ in how they show bytes that are not text.
        return kind, re.match(rb"[ -~]*", content)[0]
    if not isinstance(content, list):
        return reply
    if command[0] in ("SCAN", "HSCAN"):
        paired = command[0] == "HSCAN" and "NOVALUES" not in command
        return kind, [content[0], comparable(["HGETALL" if paired else "KEYS"], content[1])]
    if command[0] == "HGETALL" or ("WITHVALUES" in command and content and content[0][0] == "$"):
        return kind, sorted(zip(content[::2], content[1::2], strict=True))
    if command[0] in ("KEYS", "HKEYS", "HVALS", "HRANDFIELD"):
        return kind, sorted(content)
    return reply


def agree(command, ours, theirs):
    unit = TIMES.get(command[0].removeprefix("H"))
    if unit and ours[0] == theirs[0] == "*":
        return len(ours[1]) == len(theirs[1]) and all(
            agree(command, *pair) for pair in zip(ours[1], theirs[1], strict=True)
        )
    if unit and ours[0] == theirs[0] == ":" and min(ours[1], theirs[1]) > 0:
        is_exact = "TIME" in command[0] and theirs[1] >= 4102444800 * unit
        return abs(ours[1] - theirs[1]) <= (0 if is_exact else TOLERANCE_SECONDS * unit)
    return comparable(command, ours) == comparable(command, theirs)


def compare(pair, commands):
    ours, theirs = (connection.pipeline(commands) for connection in pair)
    queued = []
    for command, our, their in zip(commands, ours, theirs, strict=True):
        cases = [(command, our, their)]
        if their == ("+", b"QUEUED"):
            queued.append(command)
        elif command == ["EXEC"] and isinstance(our[1], list) and isinstance(their[1], list):
            cases = zip(queued, our[1], their[1], strict=True)
        for case in cases:
            assert agree(*case), "{!r:.200}: belfry {!r:.300}, Redis {!r:.300}".format(*case)


def messages_until_end(subscriber):
    messages = []
    while (message := subscriber.read())[1][-1] != ("$", END):
        messages.append(tuple(part for _, part in message[1][1:]))
    return messages


@pytest.mark.parametrize("seed", SEEDS)
def test_replies_and_events(connect, seed):
    chance = random.Random(seed)
    commands = Commands(chance)
    clients = [connect(node, protocol) for node, protocol in enumerate([2, 3, 2])]
    flags = ["KEASTIVnocm", "KEASTIVnoc", "Kg$hm", "ESVhn"][seed % 4]
    compare(clients[0], [["FLUSHALL"], ["CONFIG", "SET", "notify-keyspace-events", flags]])
    subscribers = connect(seed % 3)
    compare(subscribers, [["PSUBSCRIBE", "__*"]])

    for _ in range(ROUNDS):
        client = chance.choice(clients)
        batch = [commands.command() for _ in range(chance.choice([1, 3, 20, 40]))]
        if chance.random() < 0.1:
            batch.insert(chance.randrange(len(batch)), ["SELECT", chance.choice(CHOICES["db"])])
        if chance.random() < 0.2:
            batch = [["MULTI"], *batch[:8], [chance.choice(["EXEC"] * 9 + ["DISCARD"])]]
            if chance.random() < 0.5:
                compare(client, [["WATCH", *chance.sample(KEYS + HASHES, 2)]])
                rival = [commands.command(may_swap=False) for _ in range(4)]
                compare(chance.choice(clients), rival)
        compare(client, batch)
        # A transaction that writes publishes in order with key events.
        for connection in client:
            connection.pipeline([["MULTI"], ["DEL", END], ["PUBLISH", "__", END], ["EXEC"]])
        ours, theirs = map(messages_until_end, subscribers)
        assert ours == theirs, f"after {batch!r:.3000}"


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
