import time

from conftest import PATIENCE


def result(handle):
    return handle.get(blocking=True, timeout=PATIENCE)


def test_huey(urls, import_app, start_app, eventually):
    for url in urls[1:]:
        start_app(url, "huey_consumer", "huey_app.huey")
    tasks = import_app("huey_app", urls[0])

    handles = [tasks.add(number, 1) for number in range(50)]
    assert [result(handle) for handle in handles] == list(range(1, 51))
    assert result(tasks.huey.enqueue(tasks.add.s(1, 1).then(tasks.add, 10))) == [2, 12]

    sent = time.time()
    assert result(tasks.add.schedule((4, 4), delay=1)) == 8
    assert time.time() - sent >= 1

    tasks.fail_once()
    eventually("the retry", lambda: tasks.huey.get("retried"))
    assert (tasks.huey.pending_count(), tasks.huey.scheduled_count()) == (0, 0)
