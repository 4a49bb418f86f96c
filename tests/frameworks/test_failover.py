"""No acknowledged job is lost while the leader is killed three times, under load."""

import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import bullmq
import celery
import kombu
import pytest
import redis
from conftest import PATIENCE, wait_until

JOBS = 10_000 if os.environ.get("BELFRY_FULL_SIZE") else 600
ROUNDS = [range(JOBS * kill // 3, JOBS * (kill + 1) // 3) for kill in range(3)]
# By default BullMQ takes up to 90 s to notice a job whose worker never heard of it, and a
# node that restarts runs the scripts in its log again.
LONG_PATIENCE = 5 * PATIENCE


@pytest.fixture
def nodes(start_cluster):
    return start_cluster()


@pytest.fixture
def find_leader(nodes, run):
    def leader():
        status = run(nodes[0].program, "cluster", "status", "--json", "--node", nodes[0].grpc)
        roles = {each["address"]: each["role"] for each in json.loads(status)["members"]}
        return next((node for node in nodes if roles[node.peer] == "leader"), None)

    return lambda: wait_until("a leader", leader)


def done(journal):
    return set(map(int, journal.lines()))


def kill_amid(numbers, senders, choose_victim, nodes, journal):
    """Deals jobs to senders, and restarts a node once they and the workers are busy with them."""
    acknowledged = []
    with ThreadPoolExecutor(len(senders)) as threads:
        sending = [
            threads.submit(send, numbers[place :: len(senders)], acknowledged.append)
            for place, send in enumerate(senders)
        ]
        wait_until(
            "jobs to flow",
            lambda: len(acknowledged) > len(numbers) // 4 and done(journal).intersection(numbers),
            LONG_PATIENCE,
        )
        victim = choose_victim()
        victim.kill()
        print(f"killed at {numbers.start + len(acknowledged)} sent, {len(done(journal))} done")
        # The election must do without the victim, and this write must wait for it.
        survivor = next(node for node in nodes if node is not victim)
        with redis.Redis.from_url(survivor.redis_url, socket_timeout=PATIENCE) as client:
            client.set("elected", "")
        victim.start(victim.flags)
        wait_until("the restart", lambda: victim.passes("/readyz/quorum"), LONG_PATIENCE)
        for sender in sending:
            sender.result()


def wait_for_jobs(count, journal, workers):
    def all_done():
        assert [worker.poll() for worker in workers] == [None] * len(workers)
        return done(journal) == set(range(count))

    wait_until(f"{count} jobs", all_done, LONG_PATIENCE)


def test_celery(nodes, find_leader, start_app, journal):
    """Jobs are also sent through the leader, but workers are kept off it.

    A worker does not stand the crash of its own server, even a Redis: it pops a job before it
    records it as taken, and it may exit while it reconnects.
    """
    apps = {node: celery.Celery(broker=node.redis_url, set_as_current=False) for node in nodes}
    workers = {}

    def sender(node, fallback):
        def send(numbers, acknowledge):
            app = apps[node]
            for number in numbers:
                try:
                    app.send_task("celery_app.record", [number])
                except kombu.exceptions.OperationalError:
                    assert app is not apps[fallback], "a node that stayed up gave an error"
                    app = apps[fallback]
                    app.send_task("celery_app.record", [number])
                acknowledge(number)

        return send

    for numbers in ROUNDS:
        leader = find_leader()
        followers = [node for node in nodes if node is not leader]
        if worker := workers.pop(leader, None):
            worker.terminate()
            assert worker.wait(PATIENCE) == 0
        for node in set(followers) - workers.keys():
            options = ["--concurrency", "2", "--hostname", f"worker@{node.resp_port}"]
            workers[node] = start_app(
                node.redis_url, "celery", "-A", "celery_app", "worker", *options
            )
        inspector = apps[leader].control.inspect(limit=2)
        wait_until("two workers", lambda inspector=inspector: len(inspector.ping() or []) == 2)

        senders = [sender(node, followers[0]) for node in (leader, followers[0])]
        kill_amid(numbers, senders, lambda leader=leader: leader, nodes, journal)
        wait_for_jobs(numbers.stop, journal, workers.values())
    print(len(journal.lines()) - JOBS, "jobs ran twice")


def test_bullmq(nodes, find_leader, start_app, journal):
    """Every node has a sender and a worker, the leader too."""
    workers = [start_app(node.redis_url, sys.executable, "bullmq_app.py", "jobs") for node in nodes]

    def with_queue(node, action):
        async def run():
            queue = bullmq.Queue("jobs", {"connection": node.redis_url})
            try:
                return await action(queue)
            finally:
                await queue.close()

        return asyncio.run(run())

    def sender(node):
        async def send(queue, numbers, acknowledge):
            for number in numbers:
                await queue.add("echo", number)
                acknowledge(number)

        return lambda *work: with_queue(node, lambda queue: send(queue, *work))

    def has_none(*states):
        return with_queue(nodes[0], lambda queue: queue.getJobCountByTypes(*states)) == 0

    wait_until("three workers", lambda: with_queue(nodes[0], bullmq.Queue.get_workers_count) == 3)
    for numbers in ROUNDS:
        kill_amid(numbers, [sender(node) for node in nodes], find_leader, nodes, journal)
        wait_until("the workers to catch up", lambda: has_none("waiting"), LONG_PATIENCE)
    wait_for_jobs(JOBS, journal, workers)
    wait_until("all to complete", lambda: has_none("waiting", "active", "failed"), LONG_PATIENCE)
    assert with_queue(nodes[0], bullmq.Queue.getCompletedCount) >= JOBS
    print(len(journal.lines()) - JOBS, "jobs ran twice")
