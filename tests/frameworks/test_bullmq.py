import asyncio
import sys

import pytest
from bullmq import FlowProducer, Job, Queue, QueueEvents


@pytest.fixture
def name(request):
    return request.node.name


@pytest.fixture
def start_worker(start_app, name):
    return lambda url: start_app(url, sys.executable, "bullmq_app.py", name)


async def until(probe, expected):
    while await probe() != expected:
        await asyncio.sleep(0.02)


async def finished(queue, job, state="completed"):
    await until(lambda: queue.getJobState(job.id), state)
    return await Job.fromId(queue, job.id)


async def test_jobs_flows_and_events(urls, name, start_worker):
    options = {"connection": urls[0]}
    queue, flows = Queue(name, options), FlowProducer(urls[0])
    events = QueueEvents(name, {"connection": urls[1], "lastEventId": "0"})
    completions = asyncio.Queue()
    events.on("completed", lambda event, *_: completions.put_nowait(event["jobId"]))
    for url in urls[1:]:
        start_worker(url)

    jobs = await queue.addBulk([{"name": "echo", "data": number} for number in range(1, 51)])
    assert {await completions.get() for _ in jobs} == {job.id for job in jobs}
    assert [(await finished(queue, job)).returnvalue for job in jobs] == list(range(1, 51))

    later = await finished(queue, await queue.add("echo", 1, {"delay": 1000}))
    assert later.processedOn >= later.timestamp + 1000

    retries = {"attempts": 3, "backoff": {"type": "fixed", "delay": 50}}
    failed = await finished(queue, await queue.add("fail", {}, retries), "failed")
    assert "try 3" in failed.failedReason

    children = [{"name": "echo", "queueName": name, "data": number} for number in (1, 2, 3)]
    flow = await flows.add({"name": "total", "queueName": name, "children": children})
    assert (await finished(queue, flow["job"])).returnvalue == 6

    await until(queue.get_workers_count, 2)
    await queue.obliterate()
    assert await queue.getCompletedCount() == 0
    for client in (events, flows, queue):
        await client.close()


async def test_priorities_deduplication_and_schedulers(urls, name, start_worker, journal):
    queue = Queue(name, {"connection": urls[0]})
    await queue.pause()
    for priority in (3, 1, 2_097_151, 2):
        await queue.add("echo", priority, {"priority": priority})
    for data in ("kept", "dropped"):
        await queue.add("echo", data, {"deduplication": {"id": "once"}})
    start_worker(urls[1])
    await queue.resume()
    await until(queue.getCompletedCount, 5)
    assert journal.lines() == ["kept", "1", "2", "3", "2097151"]

    await queue.upsertJobScheduler("ticks", {"every": 200, "limit": 3}, "echo", "tick")
    await until(queue.getCompletedCount, 8)
    assert journal.lines()[5:] == ["tick"] * 3
    await queue.close()
