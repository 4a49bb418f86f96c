"""A replay of the calls that Spring Session's indexed repository makes. Spring is not run."""

import redis
from conftest import PATIENCE

SESSION = "spring:session:sessions:{}".format
EXPIRY = "spring:session:sessions:expires:{}".format
CREATED = "spring:session:event:0:created:{}".format
OF_USER = "spring:session:index:PRINCIPAL_NAME_INDEX_NAME:ann"
DUE_IN_MINUTE = "spring:session:expirations:1800000000000"
DELETED, EXPIRED = "__keyevent@0__:del", "__keyevent@0__:expired"


def create(client, session, seconds):
    client.hset(SESSION(session), mapping={"maxInactiveInterval": seconds, "sessionAttr:n": "ann"})
    client.sadd(OF_USER, session)
    client.publish(CREATED(session), "attributes")
    client.sadd(DUE_IN_MINUTE, f"expires:{session}")
    client.expire(DUE_IN_MINUTE, seconds + 300)
    client.append(EXPIRY(session), "")
    client.expire(EXPIRY(session), seconds)
    client.expire(SESSION(session), seconds + 300)


def test_other_instances_hear_of_sessions_and_find_them(urls):
    first, second, third = (redis.Redis.from_url(url, decode_responses=True) for url in urls)
    flags = third.config_get("notify-keyspace-events")["notify-keyspace-events"]
    third.config_set("notify-keyspace-events", flags + "Egx")
    listener = second.pubsub()
    listener.subscribe(DELETED, EXPIRED)
    listener.psubscribe(CREATED("*"))
    assert [listener.get_message(timeout=PATIENCE)["data"] for _ in range(3)] == [1, 2, 3]

    def next_event():
        while True:
            message = listener.get_message(timeout=PATIENCE)
            if "spring:" in message["channel"] + message["data"]:
                return message["channel"], message["data"]

    create(first, "long", 1800)
    assert next_event() == (CREATED("long"), "attributes")
    create(first, "short", 1)
    assert next_event() == (CREATED("short"), "attributes")
    assert set(second.smembers(OF_USER)) == {"long", "short"}

    # The session outlives its expiry key, so that listeners can still read it.
    assert next_event() == (EXPIRED, EXPIRY("short"))
    assert second.hgetall(SESSION("short"))["sessionAttr:n"] == "ann"
    assert second.srem(OF_USER, "short") == 1

    # A login changes the session's id, and a logout deletes the session.
    for key in (SESSION, EXPIRY):
        third.rename(key("long"), key("renamed"))
    assert first.srem(DUE_IN_MINUTE, "expires:long") == 1
    assert first.delete(EXPIRY("renamed")) == 1
    assert next_event() == (DELETED, EXPIRY("renamed"))
    assert set(second.smembers(DUE_IN_MINUTE)) == {"expires:short"}

    third.config_set("notify-keyspace-events", flags)
    listener.close()
