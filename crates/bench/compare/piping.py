"""Measuring the command-line clients through pipes."""

import os
import select
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

from load import Sample
from processes import HOST, Failure, cpu_seconds, finish, owned, spawn, wait_until
from resp import ask
from servers import Servers

CHANNEL = "lines"
# Nothing holds the publisher back, so all of it must fit in Redis's output buffer of 32 MB.
LINES = 250_000
PATIENCE = 10


def read_until(source: int, marker: bytes, count: int) -> bytes:
    """Reads a descriptor until it has yielded exactly `count` of a one-byte marker."""
    chunks, seen = [], 0
    while seen < count and select.select([source], [], [], PATIENCE)[0]:
        chunks.append(os.read(source, 1 << 20))
        if not chunks[-1]:
            break
        seen += chunks[-1].count(marker)
    if seen != count:
        raise Failure(f"got {seen} of {count}")
    return b"".join(chunks)


def lines_through_pipes(servers: Servers, _seconds: float) -> Sample:
    """`belfry pub` to `belfry sub`, or `redis-cli --pipe` to `redis-cli subscribe`."""
    node, program = servers.nodes[0], servers.machine.program
    lines = [b"%064d\n" % number for number in range(LINES)]
    if servers.system == "belfry":
        address = ["--node", f"{HOST}:{node.grpc}"]
        publish = [program("belfry"), "pub", CHANNEL, *address]
        subscribe = [program("belfry"), "sub", CHANNEL, "--raw", *address]
        sent = expected = b"".join(lines)
    else:
        client = [program("redis-cli"), "-h", HOST, "-p", str(node.port)]
        publish, subscribe = [*client, "--pipe"], [*client, "subscribe", CHANNEL]
        name = CHANNEL.encode()
        sent = b"".join(b"PUBLISH %b %b" % (name, line) for line in lines)
        expected = b"subscribe\n%b\n1\n" % name
        expected += b"".join(b"message\n%b\n%b" % (name, line) for line in lines)

    line_count = expected.count(b"\n")
    with ThreadPoolExecutor() as threads, owned(spawn(subscribe)) as subscriber:
        assert subscriber.stdout
        wait_until("the subscriber", lambda: ask(node.port, "PUBSUB", "NUMSUB", CHANNEL)[1])
        cpu_before, start = cpu_seconds(servers.pids), time.monotonic()
        received = threads.submit(read_until, subscriber.stdout.fileno(), b"\n", line_count)
        with owned(spawn(publish, stdin=subprocess.PIPE)) as publisher:
            finish(publisher, 60, sent)
        output = received.result()
        seconds, cpu = time.monotonic() - start, cpu_seconds(servers.pids) - cpu_before
    if output != expected:
        raise Failure("the lines came out changed")
    return {"per_second": LINES / seconds, "per_cpu_second": LINES / cpu}
