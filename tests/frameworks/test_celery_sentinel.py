import celery
import kombu
import redis
from clients.failover import FLAGS, PASSWORD, kill_oldest, retried
from conftest import PATIENCE


def test_celery_follows_the_sentinels(start_cluster, import_app, start_app):
    nodes = start_cluster(flags=[*FLAGS, "--sentinel-masters", "jobs"])
    url = ";".join(f"sentinel://:{PASSWORD}@{node.host}:{node.sentinel_port}" for node in nodes)
    worker = start_app(url, "celery", "--app", "celery_sentinel_app", "worker", "--concurrency=1")
    tasks = import_app("celery_sentinel_app", url)
    assert tasks.add.delay(2, 3).get(PATIENCE) == 5

    kill_oldest(nodes)
    errors = redis.RedisError, kombu.exceptions.OperationalError, celery.exceptions.BackendError
    assert retried("a job to be sent", lambda: tasks.add.delay(4, 5), errors).get(PATIENCE) == 9
    assert worker.poll() is None
