import os

from celery import Celery

app = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])
options = {"master_name": "jobs", "sentinel_kwargs": {"password": "s3cret"}}
app.conf.broker_transport_options = options | {"min_other_sentinels": 2}
app.conf.result_backend_transport_options = options


@app.task
def add(first, second):
    return first + second
