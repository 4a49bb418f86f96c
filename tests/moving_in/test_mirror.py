"""`belfry mirror` between real servers and belfry."""

import os
import re
import signal
import threading
import time
from collections import Counter
from datetime import datetime

import pytest
from conftest import PATIENCE, wait_until
from moving_in.chat import Listener, Talker, settle
from moving_in.servers import connect, owner


def read_until(program, text):
    lines = [program.line()]
    while text not in lines[-1]:
        lines.append(program.line())
    return "\n".join(lines)


def stop(program):
    program.process.terminate()
    text = read_until(program, "stopped")
    assert program.process.wait(PATIENCE) == 0
    return text


@pytest.fixture
def mirror(belfry):
    def start(*words, to):
        program = belfry("mirror", *words, to=to)
        read_until(program, "mirroring between")
        return program

    return start


def test_a_chat_moves_from_redis_to_belfry(start_server, cluster, mirror):
    """The steps of docs/migrating.md, while three services talk in one room."""
    server = start_server()
    talkers = [Talker(name, server.client()) for name in (b"ann", b"bob", b"cat")]
    # Each listener, with the lines of each talker that it is owed: from a number, up to another.
    owed = []

    def join(client):
        listener = Listener(client, "SUBSCRIBE", "room:1")
        # The line that a talker is sending may be published already.
        owed.append((listener, [talker.said + 1 for talker in talkers], []))
        return owed[-1]

    def talk_on():
        targets = [talker.said + 50 for talker in talkers]
        wait_until("talk", lambda: all(t.said >= n for t, n in zip(talkers, targets, strict=True)))

    def leave(listener, _, ends):
        ends += [talker.said for talker in talkers]
        for talker, end in zip(talkers, ends, strict=True):
            listener.wait_for(b"%s %d" % (talker.name, end - 1))
        listener.leave()

    old = [join(server.client()) for _ in talkers]
    talk_on()
    program = mirror(server.url, to=cluster)
    new = []
    # The first service moves its publisher first, the second its subscriber, and so on.
    for index, (talker, node) in enumerate(zip(talkers, cluster, strict=True)):
        for step in ("publisher", "subscriber")[:: -1 if index % 2 else 1]:
            if step == "publisher":
                talker.client = connect(node.resp_port)
            else:
                new.append(join(connect(node.resp_port)))
                talk_on()
                leave(*old[index])
            talk_on()
    assert "refused: 0; gaps: 0" in stop(program)
    server.kill()
    talk_on()
    for talker in talkers:
        talker.stop()
    for each in new:
        leave(*each)

    for listener, starts, ends in owed:
        heard = Counter(listener.payloads())
        assert set(heard.values()) == {1}
        for talker, start, end in zip(talkers, starts, ends, strict=True):
            assert end > start
            assert all(b"%s %d" % (talker.name, n) in heard for n in range(start, end))


@pytest.mark.parametrize("product", ["redis", "valkey", "redis-6"])
def test_equal_messages_from_both_sides_cross_once_and_in_order(
    product, start_server, cluster, mirror
):
    server = start_server(product)
    program = mirror(server.url, "-p", "equal*", "-p", "*equal", to=cluster)
    clients = [server.client(), connect(cluster[1].resp_port)]
    listeners = [Listener(client, "SUBSCRIBE", "equal") for client in clients]

    def publish(side):
        for batch in range(40):
            pipeline = clients[side].pipeline(transaction=False)
            for number in range(batch * 25, batch * 25 + 25):
                pipeline.publish("equal", "same").publish("equal", f"{side} {number}")
            pipeline.execute()

    threads = [threading.Thread(target=publish, args=[side]) for side in (0, 1)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    clients[0].publish("other", "stays")
    for heard in settle(clients, listeners, "equal"):
        assert heard.count(b"same") == 2000
        for side in (b"0", b"1"):
            assert [p for p in heard if p[:1] == side] == [
                b"%s %d" % (side, n) for n in range(1000)
            ]
        # Each numbered message follows an equal one of its own publisher.
        lead = 0
        for payload in heard:
            lead += 1 if payload == b"same" else -1
            assert lead >= 0
    assert "to belfry: 2002, to Redis: 2002," in stop(program)


def test_any_bytes_cross_unchanged_over_tls_but_key_events_stay(guarded_redis, node, mirror):
    server, flags = guarded_redis
    program = mirror(server.url, *flags, to=[node])
    clients = [server.client(), connect(node.resp_port)]
    listeners = [Listener(client, "PSUBSCRIBE", "*", "") for client in clients]
    messages = [(b"", b""), (b"\xff\r\n*", b"\0\r\n$1\r\n"), (b"large", os.urandom(3 << 20))]
    for side, client in enumerate(clients):
        client.config_set("notify-keyspace-events", "E$")
        client.set(f"key {side}", 1)
        for message in messages:
            client.publish(*message)
    settle(clients, listeners, "end")

    for side, listener in enumerate(listeners):
        event = (b"__keyevent@0__:set", b"key %d" % side)
        assert Counter(m for m in listener.messages if m[0] != b"end") == Counter(
            [event, *messages * 2]
        )

    listeners[0].leave()
    clients[0].publish("too large", bytes(17 << 20))
    assert "max-payload" in read_until(program, "1 refused")
    assert "refused: 1; gaps: 0" in stop(program)


def test_channels_and_shard_channels_of_a_cluster(redis_cluster, node, mirror):
    names = ["a", "b", "c", "{a}late"]
    assert len({owner(redis_cluster, name) for name in names}) == 3
    client = connect(node.resp_port)
    owners = {name: owner(redis_cluster, name).client() for name in names}
    listeners = {name: [Listener(owners[name], "SSUBSCRIBE", name)] for name in names[:3]}
    url = redis_cluster[1].url.replace("//", "//:s3cret@")
    mirror(url, "--shard-channel", "named", to=[node])
    assert client.execute_command("PUBSUB", "SHARDNUMSUB", "named") == [b"named", 1]

    for name in names:
        listeners.setdefault(name, []).append(Listener(client, "SSUBSCRIBE", name))
        for side, count in ((owners[name], len(listeners[name])), (client, 2)):
            command = ["PUBSUB", "SHARDNUMSUB", name]
            wait_until(name, lambda s=side, c=command, n=count: s.execute_command(*c)[1] == n)
            side.execute_command("SPUBLISH", name, "same")
        heard = settle([owners[name], client], listeners[name], name, "SPUBLISH")
        assert heard[-1] == heard[0] == [b"same"] * 2

    clients = [client, *(server.client() for server in redis_cluster)]
    listeners = [Listener(each, "SUBSCRIBE", "plain") for each in clients]
    for each in clients:
        each.publish("plain", "same")
    assert settle(clients, listeners, "plain") == [[b"same"] * 4] * 4


def assert_crosses_once(server, node):
    clients = [server.client(), connect(node.resp_port)]
    channel = os.urandom(8)
    listeners = [Listener(client, "SUBSCRIBE", channel) for client in clients]
    for client in clients:
        client.publish(channel, "same")
    assert settle(clients, listeners, channel) == [[b"same"] * 2] * 2


def test_it_reconnects_and_says_when_it_was_away(start_server, start_cluster, mirror):
    server, nodes = start_server(), start_cluster(size=2)
    program = mirror(server.url, to=nodes)
    for end, restart in ((nodes[0].kill, lambda: None), (server.kill, server.start)):
        before = time.time()
        end()
        read_until(program, "not mirroring")
        restart()
        text = read_until(program, "mirroring between")
        times = re.search(r"gap: messages published from (\S+) to (\S+) ", text).groups()
        start, until = (datetime.fromisoformat(each).timestamp() for each in times)
        assert start <= before <= until + 0.001
        assert_crosses_once(server, nodes[1])
    assert "gaps: 2" in stop(program)


def test_what_a_frozen_server_publishes_late_does_not_come_back(start_server, node, mirror):
    server, client = start_server(), connect(node.resp_port)
    program = mirror(server.url, to=[node])
    listener = Listener(client, "SUBSCRIBE", "late")
    payloads = [b"%01000d" % number for number in range(2000)]
    server.process.send_signal(signal.SIGSTOP)
    for payload in payloads:
        client.publish("late", payload)
    assert "timed out" in read_until(program, "not mirroring")
    server.process.send_signal(signal.SIGCONT)
    assert "gap" in read_until(program, "mirroring between")
    assert settle([server.client(), client], [listener], "late") == [payloads]


def test_it_follows_a_new_primary(start_server, node, mirror):
    old = start_server("redis", "--repl-diskless-sync-delay", 0)
    new = start_server("redis", "--replicaof", "127.0.0.1", old.port)
    wait_until("the replica", lambda: b"master_link_status:up" in new.call("INFO"))
    program = mirror(old.url, to=[node])
    new.call("REPLICAOF", "NO", "ONE")
    old.call("REPLICAOF", "127.0.0.1", new.port)
    assert "gap" in read_until(program, f"mirroring between 127.0.0.1:{new.port}")
    assert_crosses_once(new, node)


def test_a_second_mirror_stands_by(start_server, cluster, belfry):
    server = start_server()
    programs = [belfry("mirror", server.url, to=[node]) for node in cluster[:2]]
    # Both may make way at first.
    wait_until("a mirror", lambda: server.call("PUBSUB", "NUMPAT"))
    wait_until("its patterns", lambda: connect(cluster[2].resp_port).pubsub_numpat() == 2)
    assert_crosses_once(server, cluster[2])

    has_patterns = [b"psub=2" in connect(n.resp_port).client_list("pubsub") for n in cluster[:2]]
    first, second = (programs[has_patterns.index(each)] for each in (True, False))
    read_until(second, "another mirror")
    first.process.send_signal(signal.SIGKILL)
    assert "gap" in read_until(second, "mirroring between")
    assert_crosses_once(server, cluster[2])


def test_a_first_attempt_that_fails_ends_it(start_server, node, belfry):
    server = start_server("redis", "--requirepass", "s3cret", password="s3cret")
    for words, cause in (
        ([server.url, "--redis-password", "wrong"], "WRONGPASS"),
        ([node.redis_url], "is a belfry node"),
        (["127.0.0.1"], "expected a URL"),
    ):
        program = belfry("mirror", *words, to=[node])
        assert cause in program.line()
        assert program.process.wait(PATIENCE) == 1
