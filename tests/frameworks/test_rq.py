import datetime

import redis
from conftest import PATIENCE
from rq import Queue, Retry, Worker
from rq.command import send_shutdown_command


def test_rq(urls, start_app, eventually):
    # A worker with one queue moves jobs, and one with several pops them.
    workers = [
        start_app(url, "rq", "worker", "--url", url, "--with-scheduler", *queues)
        for url, queues in zip(urls[1:], (["default"], ["urgent", "default"]), strict=True)
    ]
    connection = redis.Redis.from_url(urls[0])
    queue = Queue(connection=connection)
    eventually("two workers", lambda: Worker.count(connection) == 2)

    def result(job):
        return job.latest_result(timeout=4) or eventually("a result", job.latest_result)

    jobs = [queue.enqueue("rq_app.add", number, 1) for number in range(10)]
    dependent = queue.enqueue("rq_app.double_dependency", depends_on=jobs[-1])
    urgent = Queue("urgent", connection=connection).enqueue("rq_app.add", 5, 5)
    later = queue.enqueue_in(datetime.timedelta(seconds=1), "rq_app.add", 4, 4)
    assert [result(job).return_value for job in jobs] == list(range(1, 11))
    assert [result(job).return_value for job in (dependent, urgent, later)] == [20, 10, 8]

    retried = queue.enqueue("rq_app.fail_once", retry=Retry(max=1))
    assert eventually("the retry", lambda: retried.return_value(refresh=True)) == "the second try"
    failed = queue.enqueue("rq_app.add", 1, "text")
    assert "TypeError" in result(failed).exc_string
    eventually("the failure", lambda: queue.failed_job_registry.get_job_ids() == [failed.id])

    for worker in Worker.all(connection):
        assert worker.ip_address.startswith("127.0.0.1:")
        send_shutdown_command(connection, worker.name)
    assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
