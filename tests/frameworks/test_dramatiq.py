import contextlib
import time

import pytest
from conftest import PATIENCE
from dramatiq.brokers.redis import RedisBroker
from dramatiq.results import ResultFailure, ResultTimeout


def result(message):
    """Each wait is shorter than redis-py's socket timeout."""
    for _ in range(PATIENCE // 3):
        with contextlib.suppress(ResultTimeout):
            return message.get_result(block=True, timeout=3000)
    raise AssertionError(f"no result for {message}")


def test_dramatiq(urls, import_app, start_app, eventually):
    actors = import_app("dramatiq_app", urls[0])
    messages = [actors.add.send(number, 1) for number in range(50)]

    # A consumer takes a message and is never heard of again. Maintenance gives it to the others.
    lost = RedisBroker(url=urls[1]).consume("default")
    assert next(lost).message_id == messages[0].message_id
    janitor = RedisBroker(url=urls[2], heartbeat_timeout=0, maintenance_chance=1_000_000)
    eventually(
        "the message to return",
        lambda: janitor.do_qsize("default") and janitor.client.llen("dramatiq:default") == 50,
    )

    for url in urls[1:]:
        start_app(url, "dramatiq", "dramatiq_app", "--processes", "1")
    assert [result(message) for message in messages] == list(range(1, 51))
    assert result((actors.add.message(1, 1) | actors.add.message(10)).run()) == 12

    sent = time.time()
    assert result(actors.add.send_with_options(args=(4, 4), delay=1000)) == 8
    assert time.time() - sent > 0.99

    with pytest.raises(ResultFailure, match="TypeError"):
        result(actors.add.send(1, "text"))
    eventually("a dead letter", lambda: janitor.client.zcard("dramatiq:default.XQ") == 1)
    actors.broker.join("default", timeout=PATIENCE * 1000)
