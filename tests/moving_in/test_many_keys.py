"""An import of many mixed keys: 1,000,000 with BELFRY_FULL_SIZE=1. `-s` shows the figures."""

import os
import re
import socket
import subprocess
import time
from pathlib import Path

import pytest
from moving_in.keys import FAR
from moving_in.servers import connect

KEYS = 1_000_000 if os.environ.get("BELFRY_FULL_SIZE") == "1" else 20_000
PEAK_MEMORY = 100 << 20

# Of each 20 keys, 10 are strings, 3 hashes, 2 each lists, sets and sorted sets, and 1 is a stream.
FILL = f"""
local call = redis.call
for n = tonumber(ARGV[1]), ARGV[2] - 1 do
    local key, kind, value = 'key:' .. n, n % 20, redis.sha1hex(n)
    if kind < 10 then call('SET', key, value .. value)
    elseif kind < 13 then
        call('HSET', key, 'a', n, 'b', value, 'c', 'x', 'd', 'y')
        if kind == 12 then call('HPEXPIREAT', key, {FAR} + n, 'FIELDS', 1, 'b') end
    elseif kind < 15 then call('RPUSH', key, n, value, 'x', 'x')
    elseif kind < 17 then call('SADD', key, n, 'x', 'y', 'z')
    elseif kind < 19 then call('ZADD', key, n + 0.5, 'a', -n, 'b', 0, value, 1, 'd')
    else
        for id = 1, 3 do call('XADD', key, id, 'v', value) end
        call('XGROUP', 'CREATE', key, 'g', 0)
        call('XREADGROUP', 'GROUP', 'g', 'c', 'COUNT', 2, 'STREAMS', key, '>')
    end
    if n % 3 == 0 then call('PEXPIREAT', key, {FAR} + n) end
end
"""
READS = [
    *["GET {0}"] * 10,
    *["HLEN {0}\nHMGET {0} a b c d\nHPEXPIRETIME {0} FIELDS 4 a b c d"] * 3,
    *["LRANGE {0} 0 -1"] * 2,
    *["SCARD {0}\nSMISMEMBER {0} {1} x y z"] * 2,
    *["ZRANGE {0} 0 -1 WITHSCORES"] * 2,
    "XRANGE {0} - +\nXPENDING {0} g\nXINFO GROUPS {0}",
]


def assert_equal(ports):
    """Compares the bytes with which the servers answer reads of all that FILL wrote."""
    sockets = [socket.create_connection(("127.0.0.1", port)) for port in ports]
    for first in range(0, KEYS, 2000):
        numbers = range(first, first + 2000)
        lines = [(READS[n % 20] + "\nPEXPIRETIME {0}\n").format(f"key:{n}", n) for n in numbers]
        replies = [bytearray() for _ in sockets]
        for each in sockets:
            each.sendall("".join([*lines, "DBSIZE\nECHO end\n"]).encode())
        for each, reply in zip(sockets, replies, strict=True):
            while not reply.endswith(b"\r\nend\r\n"):
                reply += each.recv(1 << 20) or pytest.fail("the connection was closed")
        assert replies[0] == replies[1]
        assert b"\n-ERR" not in replies[0]
    for each in sockets:
        each.close()


def peak_memory(process):
    """Waits for the process. Its `ru_maxrss` would count this one, from which it was forked."""
    peak, status = 0, Path(f"/proc/{process.pid}/status")
    while process.poll() is None:
        peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status.read_text()))])
        time.sleep(0.01)
    return peak << 10


@pytest.mark.parametrize(
    ("product", "route"), [("redis", "server"), ("valkey", "server"), ("valkey", "file")]
)
def test_many_mixed_keys_compare_equal(product, route, start_server, node):
    server = start_server(product)
    for first in range(0, KEYS, 20_000):
        server.call("EVAL", FILL, 0, first, first + 20_000)
    if route == "file":
        server.call("SAVE")

    source = server.rdb if route == "file" else server.url
    started = time.monotonic()
    process = subprocess.Popen([os.environ["BELFRY"], "import", source, "--to", node.resp])
    peak = peak_memory(process)
    seconds = time.monotonic() - started
    print(f"{product} {route}: {KEYS / seconds:,.0f} keys/s, at most {peak >> 20} MiB")

    assert process.returncode == 0
    assert 0 < peak < PEAK_MEMORY
    assert connect(node.resp_port).dbsize() == KEYS
    assert_equal([server.port, node.resp_port])
