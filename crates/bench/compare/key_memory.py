"""Measuring what keys cost in memory, on each node."""

import time

from load import Sample
from processes import Failure, cpu_seconds, resident_bytes
from resp import Resp
from servers import Servers

KEYS, PIPELINE = 300_000, 500
LARGE_WRITES, LARGE_BYTES = 10, 16 << 20


def key_memory(servers: Servers, _seconds: float) -> Sample:
    nodes = len(servers.pids)

    def resident_after(seconds: float) -> float:
        """The wait is what a server gets to give freed memory back."""
        time.sleep(seconds)
        return resident_bytes(servers.pids) / nodes

    with Resp(servers.by_role()[0].port) as connection:
        idle = resident_after(0.5)
        for first in range(0, KEYS, PIPELINE):
            numbers = range(first, first + PIPELINE)
            connection.pipeline([("SET", f"key:{each:012}", f"{each:016}") for each in numbers])
        if (count := connection.call("DBSIZE")) != KEYS:
            raise Failure(f"it holds {count} keys of {KEYS}")
        filled = resident_after(2)

        cpu_before = cpu_seconds(servers.pids)
        for number in range(LARGE_WRITES):
            connection.call("SET", "large", str(number % 10) * LARGE_BYTES)
        servers.settle()
        cpu = cpu_seconds(servers.pids) - cpu_before
        large = resident_after(2)

        connection.call("FLUSHALL")
        flushed = resident_after(3)
    return {
        "idle_bytes": idle,
        "filled_bytes": filled,
        "bytes_per_key": (filled - idle) / KEYS,
        "large_bytes": large,
        "large_write_us": cpu / nodes / LARGE_WRITES * 1e6,
        "flushed_bytes": flushed,
    }
