import os

from celery import Celery
from journal import note

app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])


@app.task
def add(first, second):
    return first + second


@app.task
def total(numbers):
    return sum(numbers)


@app.task(bind=True)
def fail_once(task):
    if task.request.retries == 0:
        raise task.retry(countdown=0.1)
    return task.request.retries


@app.task
def record(number):
    note(number)
