"""Frameworks that use Redis as their broker, with each instance on a node of its own."""

import asyncio
import contextlib

import socketio
from aiohttp import web
from aiohttp.test_utils import TestServer as WebServer
from asgiref.sync import async_to_sync
from channels_redis.pubsub import RedisPubSubChannelLayer
from faststream.redis import PubSub, RedisBroker


@contextlib.asynccontextmanager
async def channels_member(node, group, subscribed):
    """A Django Channels layer, and the name of a consumer that is in a group."""
    layer = RedisPubSubChannelLayer(hosts=[node.redis_url])
    name = await layer.new_channel()
    await layer.group_add(group, name)
    await subscribed(node, f"asgi__group__{group}")
    try:
        yield layer, name
    finally:
        await layer.flush()


async def test_django_channels(nodes, channel, subscribed):
    sender = RedisPubSubChannelLayer(hosts=[nodes[0].redis_url])
    async with channels_member(nodes[1], channel, subscribed) as (listener, name):
        await sender.group_send(channel, {"type": "to.group"})
        await sender.send(name, {"type": "to.one"})
        assert await listener.receive(name) == {"type": "to.group"}
        assert await listener.receive(name) == {"type": "to.one"}
    await sender.flush()


async def test_django_channels_sync_senders_behind_a_balancer(nodes, channel, subscribed):
    """Each send opens a connection, here to the next node. The default acks keep their order."""
    senders = [RedisPubSubChannelLayer(hosts=[node.redis_url]) for node in nodes]
    messages = [{"number": number} for number in range(30)]

    def send_all():
        for message in messages:
            async_to_sync(senders[message["number"] % 3].group_send)(channel, message)

    async with channels_member(nodes[1], channel, subscribed) as (listener, name):
        await asyncio.to_thread(send_all)
        assert [await listener.receive(name) for _ in messages] == messages


@contextlib.asynccontextmanager
async def socketio_server(node, channel):
    manager = socketio.AsyncRedisManager(node.redis_url, channel=channel)
    server = socketio.AsyncServer(async_mode="aiohttp", client_manager=manager)
    application = web.Application()
    server.attach(application)
    async with WebServer(application) as site, socketio.AsyncSimpleClient() as browser:
        await browser.connect(str(site.make_url("")), transports=["websocket"], wait_timeout=60)
        yield server, browser
    await server.shutdown()


async def test_socketio(nodes, channel, subscribed):
    async with (
        socketio_server(nodes[0], channel) as (server, near),
        socketio_server(nodes[1], channel) as (_, far),
    ):
        await subscribed(nodes[2], channel, 2)
        await server.enter_room(far.sid, "room")
        await server.emit("to room", 1, room="room")
        await server.emit("to all", 2)
        assert [await far.receive(), await far.receive()] == [["to room", 1], ["to all", 2]]
        assert await near.receive() == ["to all", 2]


async def test_faststream(nodes, channel, subscribed):
    service = RedisBroker(nodes[1].redis_url)
    heard = asyncio.Queue()

    @service.subscriber(channel=PubSub(f"{channel}.*", pattern=True))
    async def record(order: dict):
        await heard.put(order)

    @service.subscriber(channel)
    async def double(number: int):
        return 2 * number

    async with service, RedisBroker(nodes[0].redis_url) as caller:
        await service.start()
        await subscribed(nodes[0], channel)
        for number in range(20):
            reply = await caller.request(number, channel)
            assert await reply.decode() == 2 * number
        await caller.publish({"id": 7}, f"{channel}.orders")
        assert await heard.get() == {"id": 7}
