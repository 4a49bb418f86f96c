"""A replay of the calls that Centrifugo's Redis broker and presence manager make.

Centrifugo itself is not run. The scripts are this test's own, with the same commands and replies.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from conftest import PATIENCE

PUBLISH = """
local log, position, receipt = unpack(KEYS)
local data, size, channel, epoch, publish = unpack(ARGV)
local earlier = redis.call('hmget', receipt, 's', 'e')
if earlier[1] then return {earlier[1], earlier[2], '1'} end

local known = redis.call('hget', position, 'e')
if known then epoch = known else redis.call('hset', position, 'e', epoch) end
local offset = redis.call('hincrby', position, 's', 1)
redis.call('xadd', log, 'MAXLEN', size, offset, 'd', data)
redis.call(publish, channel, offset .. ':' .. epoch .. ':' .. data)
redis.call('hset', receipt, 'e', epoch, 's', offset)
for _, key in ipairs(KEYS) do redis.call('expire', key, 300) end
return {offset, epoch, '0'}
"""
HISTORY = """
local position = redis.call('hmget', KEYS[2], 's', 'e')
redis.call('expire', KEYS[2], 300)
position[3] = redis.call(ARGV[1], KEYS[1], ARGV[2], ARGV[3], 'COUNT', ARGV[4])
return position
"""
JOIN = """
redis.call('zadd', KEYS[1], ARGV[3], ARGV[1])
redis.call('hset', KEYS[2], ARGV[1], ARGV[2])
for _, key in ipairs(KEYS) do redis.call('expire', key, 60) end
"""
PRESENCE = """
for _, gone in ipairs(redis.call('zrangebyscore', KEYS[1], '0', ARGV[1])) do
  redis.call('hdel', KEYS[2], gone)
end
redis.call('zremrangebyscore', KEYS[1], '0', ARGV[1])
return redis.call('hgetall', KEYS[2])
"""


@pytest.fixture
def clients(urls):
    """Connections that begin as those of its client, rueidis, do."""
    clients = [redis.Redis.from_url(url, protocol=3, decode_responses=True) for url in urls]
    for client in clients:
        assert client.execute_command("CLIENT", "TRACKING", "ON", "OPTIN") in ("OK", True)
    return clients


@pytest.mark.parametrize("prefix", ["", "s"], ids=["channels", "shard channels"])
def test_publications_arrive_in_the_order_of_their_history(clients, prefix):
    channel = f"centrifugo.client.{prefix}news"
    keys = [f"centrifugo.stream.{prefix}news", f"centrifugo.stream.meta.{prefix}news"]
    listener = clients[2].pubsub()
    getattr(listener, f"{prefix}subscribe")(channel)
    assert listener.get_message(timeout=PATIENCE)["type"] == f"{prefix}subscribe"

    def publish(number, node=None):
        script = clients[number % 2 if node is None else node].register_script(PUBLISH)
        # Large enough that the history is read from disk.
        arguments = [f"{number:04}" * 2000, 80, channel, "epoch", f"{prefix}publish"]
        return script([*keys, f"centrifugo.result.{prefix}news.{number}"], arguments)

    with ThreadPoolExecutor(4) as threads:
        offsets = [offset for offset, _, _ in threads.map(publish, range(100))]
    assert sorted(offsets) == list(range(1, 101))
    assert publish(7, node=2) == [str(offsets[7]), "epoch", "1"]

    heard = [listener.get_message(timeout=PATIENCE)["data"].split(":") for _ in range(100)]
    assert [int(offset) for offset, _, _ in heard] == list(range(1, 101))
    entries = [[f"{offset}-0", ["d", data]] for offset, _, data in heard]
    history = clients[2].register_script(HISTORY)
    assert history(keys, ["xrange", 1, "+", 100]) == ["100", "epoch", entries[20:]]
    assert history(keys, ["xrevrange", 100, "-", 2]) == ["100", "epoch", entries[:-3:-1]]
    listener.close()


def test_presence_drops_clients_whose_time_has_passed(clients):
    keys = ["centrifugo.presence.expire.news", "centrifugo.presence.data.news"]
    assert clients[0].register_script(JOIN)(keys, ["ann", "info of ann", 1000]) is None
    assert clients[1].register_script(JOIN)(keys, ["bob", "info of bob", 2000]) is None
    assert clients[2].register_script(PRESENCE)(keys, [1500]) == ["bob", "info of bob"]
