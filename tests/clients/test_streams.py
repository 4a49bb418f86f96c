"""Stock clients and frameworks on streams, with each party on a node of its own."""

import asyncio
import queue

import pytest
import redis
import redis.asyncio
from clients.test_grpcio import Service
from faststream.redis import RedisBroker, StreamSub

NUMBERS = list(range(30))


async def collect(nodes, channel, subscriptions):
    """Publishes on the first node, and returns what each subscription's handler got on another."""
    got = asyncio.Queue()
    brokers = [RedisBroker(node.redis_url) for node in nodes[: 1 + len(subscriptions)]]

    def subscribe(broker, subscription):
        @broker.subscriber(stream=subscription)
        async def handle(body):
            got.put_nowait(body if subscription.batch else [body])

    for broker, subscription in zip(brokers[1:], subscriptions, strict=True):
        subscribe(broker, subscription)
    for broker in brokers:
        await broker.start()
    for number in NUMBERS:
        await brokers[0].publish({"n": number}, stream=channel)
    numbers = []
    while len(numbers) < len(NUMBERS):
        numbers += [body["n"] for body in await got.get()]
    for broker in brokers:
        await broker.stop()
    return numbers


@pytest.mark.parametrize("batch", [False, True])
async def test_faststream_subscriber(nodes, channel, batch):
    subscription = StreamSub(channel, last_id="0", batch=batch)
    assert await collect(nodes, channel, [subscription]) == NUMBERS


@pytest.mark.parametrize("batch", [False, True])
async def test_faststream_group(nodes, channel, batch):
    members = [StreamSub(channel, group="g", consumer=name, batch=batch) for name in "ab"]
    assert sorted(await collect(nodes, channel, members)) == NUMBERS
    with redis.Redis.from_url(nodes[0].redis_url) as client:
        [group] = client.xinfo_groups(channel)
    assert (group["pending"], group["lag"]) == (0, 0)


async def test_tailing_as_the_socketio_streams_adapter_does(nodes, channel):
    """Every server appends to one capped stream, and polls it from the last id that it saw."""
    servers = [redis.asyncio.Redis.from_url(node.redis_url) for node in nodes]
    start = await servers[0].xadd(channel, {"n": "start"})

    async def tail(server):
        offset, numbers = start, []
        while len(numbers) < len(NUMBERS):
            for _, entries in await server.xread({channel: offset}, count=100, block=100):
                offset = entries[-1][0]
                numbers += [int(fields[b"n"]) for _, fields in entries]
        return numbers

    tails = asyncio.gather(*map(tail, servers))
    for number in NUMBERS:
        await servers[number % 3].xadd(channel, {"n": number}, maxlen=10_000)
    assert await tails == [NUMBERS] * 3
    for server in servers:
        await server.aclose()


@pytest.mark.usefixtures("generated")
def test_grpcio_consumes_in_a_group(nodes, channel):
    with redis.Redis.from_url(nodes[0].redis_url) as client:
        for number in NUMBERS:
            client.xadd(channel, {"n": number})
    streams = Service(nodes[1], "streams", "StreamsStub")
    messages, requests, numbers = streams.messages, queue.Queue(), []
    settings = messages.ConsumerSettings(
        key=channel.encode(), group=b"g", consumer=b"c", create_after="0", max_unacked=7
    )
    requests.put(messages.ConsumeRequest(settings=settings))
    call = streams.stub.Consume(iter(requests.get, None), metadata=streams.metadata, timeout=60)
    for response in call:
        if response.entries:
            numbers += [int(entry.fields[0].value) for entry in response.entries]
            requests.put(messages.ConsumeRequest(acks=[entry.id for entry in response.entries]))
            if len(numbers) == len(NUMBERS):
                requests.put(None)
    assert numbers == NUMBERS
    [group] = streams.call("Info", key=channel.encode()).groups
    assert (group.pending, group.lag) == (0, 0)
