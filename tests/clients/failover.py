"""What the tests of cluster-mode and Sentinel clients share."""

import asyncio
import contextlib

import redis
from conftest import PATIENCE, wait_until

PASSWORD = "s3cret"
# A slow election on a busy machine is no failure here.
FLAGS = ["--password", PASSWORD, "--leader-timeout", "30s"]
LOGIN = {"password": PASSWORD, "decode_responses": True, "socket_timeout": PATIENCE}


def slot_ports(node):
    """The port of each range of slots, in order."""
    with redis.Redis(node.host, node.cluster_port, **LOGIN) as client:
        return [master[1] for _, _, master in client.execute_command("CLUSTER", "SLOTS")]


def kill_oldest(nodes):
    """Kills the node with slot 0, which is the Sentinel master too. Gives the others."""
    port = slot_ports(nodes[0])[0]
    next(node for node in nodes if node.cluster_port == port).kill()
    return [node for node in nodes if node.cluster_port != port]


def await_slots(nodes):
    ports = {node.cluster_port for node in nodes}
    wait_until("the slots to pass on", lambda: all(set(slot_ports(it)) == ports for it in nodes))


def retried(what, call, errors=(redis.RedisError, redis.exceptions.RedisClusterException)):
    """As an application does while a client's own retries end before the failover."""

    def attempt():
        with contextlib.suppress(*errors):
            return call()

    return wait_until(what, attempt)


async def retried_async(call, errors=(redis.RedisError, redis.exceptions.RedisClusterException)):
    while True:
        with contextlib.suppress(*errors):
            if value := await call():
                return value
        await asyncio.sleep(0.02)
