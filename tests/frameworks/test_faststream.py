import asyncio

from faststream.redis import ListSub, RedisBroker


async def test_faststream_lists(urls):
    services = [RedisBroker(url) for url in urls[1:]]
    heard = asyncio.Queue()

    async def record(order: int):
        await heard.put(order)

    async def record_all(orders: list[int]):
        for order in orders:
            await heard.put(order)

    async def double(number: int):
        return 2 * number

    for service in services:
        service.subscriber(list="orders")(record)
        service.subscriber(list=ListSub("batches", batch=True))(record_all)
        service.subscriber(list="questions")(double)

    async with services[0], services[1], RedisBroker(urls[0]) as caller:
        for service in services:
            await service.start()
        for order in range(30):
            await caller.publish(order, list="orders")
        await caller.publish_batch(*range(30, 60), list="batches")
        assert sorted([await heard.get() for _ in range(60)]) == list(range(60))
        for number in range(10):
            reply = await caller.request(number, list="questions")
            assert await reply.decode() == 2 * number
