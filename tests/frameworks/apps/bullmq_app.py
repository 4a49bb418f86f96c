"""A worker for the queue that its argument names."""

import asyncio
import os
import sys

from bullmq import Worker
from journal import note


async def process(job, _token):
    if job.name == "total":
        return sum((await job.getChildrenValues()).values())
    if job.name == "fail":
        raise RuntimeError(f"try {job.attemptsMade + 1}")
    note(job.data)
    return job.data


async def work():
    options = {"connection": os.environ["REDIS_URL"], "autorun": False}
    await Worker(sys.argv[1], process, options).run()


asyncio.run(work())
