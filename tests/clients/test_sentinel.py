"""Clients that find their node through Sentinel, before and after its death."""

import redis
import redis.asyncio
from clients.failover import FLAGS, LOGIN, kill_oldest, retried, retried_async
from conftest import PATIENCE


def sentinels(nodes):
    return [(node.host, node.sentinel_port) for node in nodes]


def test_redis_py(start_cluster):
    nodes = start_cluster(flags=[*FLAGS, "--sentinel-masters", "orders,Chat"])
    sentinel = redis.Sentinel(sentinels(nodes), 2, LOGIN, **LOGIN)
    old = sentinel.discover_master("Chat")
    survivor = next(node for node in nodes if node.resp_port != old[1])
    events = redis.Redis(survivor.host, survivor.sentinel_port, **LOGIN).pubsub()
    events.subscribe("+switch-master")
    assert events.get_message(timeout=PATIENCE)["type"] == "subscribe"
    assert len(sentinel.sentinels[0].sentinel_sentinels("Chat")) == 2

    # With no replicas, it reads from the master.
    master, replica = sentinel.master_for("Chat"), sentinel.slave_for("Chat")
    listener = master.pubsub(ignore_subscribe_messages=True)
    listener.subscribe("news")

    def use(value):
        retried("a write", lambda: master.set("key", value))
        assert retried("a read", lambda: replica.get("key")) == value

        def hears():
            master.publish("news", value)
            return (listener.get_message(timeout=0.1) or {}).get("data") == value

        retried("a message", hears)

    use("before")
    survivors = kill_oldest(nodes)
    use("after")
    new = sentinel.discover_master("Chat")
    assert new in [(node.host, node.resp_port) for node in survivors]
    for name in "Chat", "orders":
        switch = " ".join(map(str, [name, *old, *new]))
        assert events.get_message(timeout=PATIENCE)["data"] == switch


async def test_redis_py_with_asyncio_and_no_sentinel_password(start_cluster):
    nodes = start_cluster(flags=[*FLAGS, "--sentinel-anonymous=true"])
    master = redis.asyncio.Sentinel(sentinels(nodes), protocol=2, **LOGIN).master_for("mymaster")
    assert await master.set("key", "kept")
    kill_oldest(nodes)
    assert await retried_async(lambda: master.get("key")) == "kept"
    await master.aclose()
