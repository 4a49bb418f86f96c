import os

from taskiq_redis import ListQueueBroker, RedisAsyncResultBackend, RedisStreamBroker

URL = os.environ["REDIS_URL"]

lists = ListQueueBroker(URL, queue_name="taskiq-list")
streams = RedisStreamBroker(URL, queue_name="taskiq-stream")


async def add(first, second):
    return first + second


for broker in (lists, streams):
    broker.with_result_backend(RedisAsyncResultBackend(URL)).register_task(add, "add")
