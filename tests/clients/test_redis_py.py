import pytest
import redis
import redis.asyncio

pytestmark = pytest.mark.parametrize("protocol", [2, 3])

BINARY = bytes(range(256))


def connect(library, node, protocol):
    return library.Redis.from_url(
        node.redis_url, protocol=protocol, client_name="test", socket_timeout=60
    )


def summary(message):
    return message["type"], message["data"]


def test_channels_patterns_and_shard_channels(nodes, protocol, channel):
    with (
        connect(redis, nodes[0], protocol) as sender,
        connect(redis, nodes[1], protocol).pubsub() as listener,
    ):
        listener.subscribe(channel)
        listener.psubscribe(f"{channel}.*")
        listener.ssubscribe(channel)
        heard = map(summary, listener.listen())
        assert [next(heard)[0] for _ in range(3)] == ["subscribe", "psubscribe", "ssubscribe"]
        assert sender.pubsub_numsub(channel) == [(channel.encode(), 1)]

        sender.publish(channel, BINARY)
        # redis-py wraps a pipeline in MULTI and EXEC.
        sender.pipeline().publish(f"{channel}.a", "1").spublish(channel, "2").execute()
        sender.publish(channel, "end")
        assert [next(heard) for _ in range(4)] == [
            ("message", BINARY),
            ("pmessage", b"1"),
            ("smessage", b"2"),
            ("message", b"end"),
        ]


def test_keys_and_their_events(nodes, protocol, channel):
    with (
        connect(redis, nodes[0], protocol) as writer,
        connect(redis, nodes[1], protocol) as reader,
        reader.pubsub() as listener,
    ):
        writer.config_set("notify-keyspace-events", "KA")
        listener.subscribe(f"__keyspace@0__:{channel}")
        heard = (message["data"] for message in listener.listen())
        assert next(heard) == 1

        writer.hset(channel, mapping={"a": 1, "b": BINARY})
        assert reader.hgetall(channel) == {b"a": b"1", b"b": BINARY}
        writer.pexpire(channel, 50)
        assert [next(heard) for _ in range(3)] == [b"hset", b"expire", b"expired"]


async def test_asyncio(nodes, protocol, channel):
    async with (
        connect(redis.asyncio, nodes[0], protocol) as sender,
        connect(redis.asyncio, nodes[1], protocol) as client,
        client.pubsub() as listener,
    ):
        await listener.subscribe(channel)
        await listener.psubscribe(f"{channel}.*")
        heard = listener.listen()
        assert [(await anext(heard))["type"] for _ in range(2)] == ["subscribe", "psubscribe"]

        await sender.publish(channel, BINARY)
        await sender.publish(f"{channel}.a", "end")
        assert summary(await anext(heard)) == ("message", BINARY)
        assert summary(await anext(heard)) == ("pmessage", b"end")
