"""The worker's settings, and as a program the sender."""

import asyncio
import os

from arq import Retry, create_pool
from arq.connections import RedisSettings
from journal import note

SETTINGS = RedisSettings.from_dsn(os.environ["REDIS_URL"])


async def add(_context, first, second):
    note(f"{first}+{second}")
    return first + second


async def fail_once(context):
    if context["job_try"] == 1:
        raise Retry(defer=0.1)
    return context["job_try"]


class Worker:
    functions = (add, fail_once)
    redis_settings = SETTINGS


async def send():
    pool = await create_pool(SETTINGS)
    jobs = [await pool.enqueue_job("add", number, 1) for number in range(20)]
    later = await pool.enqueue_job("add", 4, 4, _defer_by=1, _job_id="unique")
    assert await pool.enqueue_job("add", 5, 5, _job_id="unique") is None
    retried = await pool.enqueue_job("fail_once")
    assert [await job.result() for job in jobs] == list(range(1, 21))
    assert [await later.result(), await retried.result()] == [8, 2]
    assert await pool.queued_jobs() == []


if __name__ == "__main__":
    asyncio.run(send())
