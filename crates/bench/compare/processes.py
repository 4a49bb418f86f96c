"""Starting, watching and measuring processes."""

import os
import random
import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from typing import IO

HOST = "127.0.0.1"

Process = subprocess.Popen[bytes]
Stream = int | IO[bytes] | None

# Below the kernel's ephemeral range, so that no client takes one before its server listens.
PORTS = range(10_000, 12_000)
_ports = cycle(random.sample(PORTS, len(PORTS)))


class Failure(Exception):
    """A system could not do what a row asks, or did it wrong."""


def free_port() -> int:
    for port in islice(_ports, len(PORTS)):
        with suppress(OSError), socket.create_server((HOST, port)):
            return port
    raise Failure("no free port")


def spawn(
    command: Sequence[object],
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.PIPE,
) -> Process:
    """The caller's BELFRY_* variables are left out, so that settings are the defaults."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("BELFRY")}
    words = [str(word) for word in command]
    return subprocess.Popen(words, stdin=stdin, stdout=stdout, stderr=stderr, env=env)


@contextmanager
def owned(process: Process) -> Iterator[Process]:
    """Ends the process when the block ends."""
    with process:
        try:
            yield process
        finally:
            process.kill()


def finish(process: Process, timeout: float, stdin: bytes | None = None) -> str:
    """Waits for a process to succeed, and returns its output."""
    try:
        output, errors = process.communicate(stdin, timeout)
    except subprocess.TimeoutExpired:
        raise Failure(f"not done after {timeout:.0f} s") from None
    if process.returncode != 0:
        reason = " ".join(errors.decode(errors="replace").split())
        raise Failure(reason[-300:] or f"exit status {process.returncode}")
    return output.decode()


def output_of(command: Sequence[object], timeout: float = 60) -> str:
    with owned(spawn(command)) as process:
        return finish(process, timeout)


def wait_until(what: str, condition: Callable[[], object], timeout: float = 30) -> None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if condition():
                return
        time.sleep(0.01)
    raise Failure(f"waited {timeout:.0f} s for {what}")


def cpu_seconds(pids: Iterable[int]) -> float:
    """User and kernel time of all threads. The number is what clock_getcpuclockid(3) returns."""
    return sum(time.clock_gettime((~pid << 3) | 2) for pid in pids)


def resident_bytes(pids: Iterable[int]) -> int:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE")
