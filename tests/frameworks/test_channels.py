"""Django Channels' default layer."""

import asyncio

import pytest
from channels.exceptions import ChannelFull
from channels_redis.core import RedisChannelLayer


async def test_groups_and_direct_sends(urls):
    sender, *listeners = (RedisChannelLayer(hosts=[url]) for url in urls)
    members = [(layer, await layer.new_channel()) for layer in listeners]
    for layer, name in members:
        await layer.group_add("room", name)
    messages = [{"type": "chat", "number": number} for number in range(30)]

    async def receive_all(layer, name):
        return [await layer.receive(name) for _ in messages]

    received = asyncio.gather(*(receive_all(*member) for member in members))
    for message in messages:
        await sender.group_send("room", message)
    assert await received == [messages, messages]

    layer, name = members[0]
    await layer.group_discard("room", name)
    await sender.group_send("room", {"type": "missed"})
    await sender.send(name, {"type": "direct"})
    assert await layer.receive(name) == {"type": "direct"}
    for layer in (sender, *listeners):
        await layer.flush()


async def test_a_worker_channel_holds_its_capacity(urls):
    sender, worker = (RedisChannelLayer(hosts=[url]) for url in urls[:2])
    for number in range(sender.capacity):
        await sender.send("thumbnails", {"number": number})
    with pytest.raises(ChannelFull):
        await sender.send("thumbnails", {"number": -1})
    assert await worker.receive("thumbnails") == {"number": 0}

    await worker.flush()
    await sender.send("thumbnails", {"number": "after the flush"})
    assert await worker.receive("thumbnails") == {"number": "after the flush"}
    for layer in (sender, worker):
        await layer.flush()
