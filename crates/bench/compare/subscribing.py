"""Measuring a pipeline of subscriptions."""

import secrets
import time
from concurrent.futures import ThreadPoolExecutor

from load import Sample
from piping import read_until
from processes import cpu_seconds
from resp import Resp, encode
from servers import Servers

CHANNELS = 100_000


def subscribe_pipeline(servers: Servers, _seconds: float) -> Sample:
    """The names are new in each round, since peers remember the old ones for a while."""
    tag = secrets.token_hex(2)
    requests = encode(("SUBSCRIBE", f"{tag}.{number}") for number in range(CHANNELS))
    with Resp(servers.nodes[0].port) as connection, ThreadPoolExecutor() as threads:
        cpu_before, start = cpu_seconds(servers.pids), time.monotonic()
        confirmations = threads.submit(read_until, connection.socket.fileno(), b"*", CHANNELS)
        connection.socket.sendall(requests)
        confirmations.result()
        seconds, cpu = time.monotonic() - start, cpu_seconds(servers.pids) - cpu_before
    return {"per_second": CHANNELS / seconds, "per_cpu_second": CHANNELS / cpu}
