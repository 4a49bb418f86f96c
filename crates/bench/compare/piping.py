"""Measuring the command-line clients through pipes: `belfry` against `redis-cli`."""

import os
import secrets
import select
import subprocess
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from load import Sample
from machine import BUILDS
from processes import Failure, cpu_seconds, finish, output_of, owned, spawn, wait_until
from servers import Servers

CHANNEL = "cli.lines"
# Nothing holds the publisher back, so all of it must fit in Redis's output buffer of 32 MB.
MOST_LINES, MOST_BYTES = 250_000, 16_000_000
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


def feed(command: Sequence[object], data: bytes) -> None:
    with owned(spawn(command, stdin=subprocess.PIPE)) as process:
        finish(process, 60, data)


def commands(head: list[str], lines: list[bytes]) -> bytes:
    """One command for each line, which is its last word."""
    start = f"*{len(head) + 1}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in head)
    start_bytes = start.encode()
    return b"".join(b"%b$%d\r\n%b\r\n" % (start_bytes, len(line), line) for line in lines)


@dataclass(frozen=True)
class Lines:
    size: int = 64
    most: int = MOST_LINES

    def lines(self) -> list[bytes]:
        count = min(self.most, MOST_BYTES // self.size)
        return [b"%0*d" % (self.size, number) for number in range(count)]


@contextmanager
def timed(servers: Servers, count: int, sample: Sample, prefix: str = "") -> Iterator[None]:
    cpu_before, start = cpu_seconds(servers.pids), time.monotonic()
    yield
    sample[f"{prefix}per_second"] = count / (time.monotonic() - start)
    sample[f"{prefix}per_cpu_second"] = count / (cpu_seconds(servers.pids) - cpu_before)


class PublishedLines(Lines):
    """`belfry pub` to `belfry sub`, or `redis-cli --pipe` to `redis-cli subscribe`."""

    def __call__(self, servers: Servers, _seconds: float) -> Sample:
        lines = self.lines()
        if servers.system in BUILDS:
            publish = servers.belfry_cli("pub", CHANNEL)
            subscribe = servers.belfry_cli("sub", CHANNEL, "--raw")
            sent = expected = b"\n".join([*lines, b""])
        else:
            publish = servers.redis_cli("--pipe")
            subscribe = servers.redis_cli("subscribe", CHANNEL)
            name, sent = CHANNEL.encode(), commands(["PUBLISH", CHANNEL], lines)
            expected = b"subscribe\n%b\n1\n" % name
            expected += b"".join(b"message\n%b\n%b\n" % (name, line) for line in lines)

        line_count, numsub = expected.count(b"\n"), servers.redis_cli("PUBSUB", "NUMSUB", CHANNEL)
        sample: Sample = {}
        with ThreadPoolExecutor() as threads, owned(spawn(subscribe)) as subscriber:
            assert subscriber.stdout
            wait_until("the subscriber", lambda: output_of(numsub).split()[-1] == "1")
            with timed(servers, len(lines), sample):
                received = threads.submit(read_until, subscriber.stdout.fileno(), b"\n", line_count)
                feed(publish, sent)
                output = received.result()
        if output != expected:
            raise Failure("the lines came out changed")
        return sample


class StreamedLines(Lines):
    """Lines go into a stream, and then come out through a group and are acknowledged."""

    def __call__(self, servers: Servers, _seconds: float) -> Sample:
        key, lines = f"cli.{secrets.token_hex(4)}", self.lines()
        if is_belfry := servers.system in BUILDS:
            add, sent = servers.belfry_cli("stream", "add", key), b"\n".join([*lines, b""])
        else:
            add, sent = servers.redis_cli("--pipe"), commands(["XADD", key, "*", "data"], lines)
        sample: Sample = {}
        with timed(servers, len(lines), sample, "append_"):
            feed(add, sent)
        output_of(servers.redis_cli("XGROUP", "CREATE", key, "group", 0))
        with timed(servers, len(lines), sample, "consume_"):
            if is_belfry:
                consume = ["stream", "consume", key, "group", "member", "--count", len(lines)]
                output = output_of(servers.belfry_cli(*consume))
            else:
                read = ["XREADGROUP", "GROUP", "group", "member", "STREAMS", key, ">"]
                output = output_of(servers.redis_cli(*read))
                ids = output.encode().split()[1::3]
                feed(servers.redis_cli("--pipe"), commands(["XACK", key, "group"], ids))
        words = output.encode().replace(b"data=", b"data ").split()
        if words[-1::-3][: len(lines)] != lines[::-1]:
            raise Failure("the lines came out changed")
        if output_of(servers.redis_cli("XPENDING", key, "group")).split()[0] != "0":
            raise Failure("entries are still pending")
        output_of(servers.redis_cli("DEL", key))
        return sample
