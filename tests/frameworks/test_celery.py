import datetime

import pytest
from celery import chord
from conftest import PATIENCE


def test_celery(urls, import_app, start_app, eventually):
    names = ["first@test", "second@test"]
    command = ["celery", "--app", "celery_app", "worker", "--concurrency", "2", "--hostname"]
    workers = [start_app(url, *command, name) for url, name in zip(urls[1:], names, strict=True)]
    tasks = import_app("celery_app", urls[0])
    control = tasks.app.control

    eventually("both to answer", lambda: sorted(control.inspect(limit=2).ping() or []) == names)
    assert tasks.add.delay(2, 3).get(PATIENCE) == 5
    assert (tasks.add.s(1, 1) | tasks.add.s(10)).delay().get(PATIENCE) == 12
    assert tasks.fail_once.delay().get(PATIENCE) == 1
    with pytest.raises(TypeError):
        tasks.add.delay(1, "text").get(PATIENCE)

    doubles = [tasks.add.s(number, number) for number in range(50)]
    assert chord(doubles)(tasks.total.s()).get(PATIENCE) == 2 * sum(range(50))

    sent = datetime.datetime.now(datetime.UTC)
    later = tasks.add.apply_async((4, 4), countdown=1)
    assert later.get(PATIENCE) == 8
    assert later.date_done >= sent + datetime.timedelta(seconds=1)

    control.shutdown()
    assert [worker.wait(PATIENCE) for worker in workers] == [0, 0]
