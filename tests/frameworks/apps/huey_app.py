import os

from huey import RedisHuey

huey = RedisHuey(url=os.environ["REDIS_URL"])


@huey.task()
def add(first, second):
    return first + second


@huey.task(retries=1, context=True)
def fail_once(task):
    if task.retries:
        raise RuntimeError("the first try")
    huey.put("retried", True)
