import json

import redis
from conftest import PATIENCE


def test_queue(urls, start_app, run_app, journal_holds):
    for url in urls[1:]:
        start_app(url, "php", "laravel_app.php", "work")
    run_app(urls[0], "php", "laravel_app.php", "send")
    journal_holds([*map(str, range(20)), "bulk", "bulk", "later", 'retried "/é€😀\\'])


def test_broadcaster(urls, run_app):
    with redis.Redis.from_url(urls[1], decode_responses=True).pubsub() as listener:
        listener.psubscribe("laravel_database_*")
        assert listener.get_message(timeout=PATIENCE)["type"] == "psubscribe"
        run_app(urls[0], "php", "laravel_app.php", "broadcast")
        for channel in ("orders", "private-user.7"):
            message = listener.get_message(timeout=PATIENCE)
            assert message["channel"] == f"laravel_database_{channel}"
            event = json.loads(message["data"])
            assert (event["event"], event["data"]) == ("OrderShipped", {"id": 7})
