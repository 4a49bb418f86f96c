"""redis-py's lock and its client-side cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.cache import CacheConfig
from redis.exceptions import LockNotOwnedError


def test_a_lock_excludes_holders_on_other_nodes(urls):
    def count(url):
        with redis.Redis.from_url(url) as client:
            for _ in range(20):
                with client.lock("counter:lock", sleep=0.01):
                    client.set("counter", int(client.get("counter") or 0) + 1)

    with ThreadPoolExecutor() as threads:
        list(threads.map(count, urls))
    assert redis.Redis.from_url(urls[0]).get("counter") == b"60"


def test_a_lock_is_extended_and_expires(urls):
    first, second = (redis.Redis.from_url(url) for url in urls[:2])
    lock, rival = first.lock("lease", timeout=100), second.lock("lease")
    assert lock.acquire()
    assert not rival.acquire(blocking=False)
    lock.extend(1000)
    assert second.ttl("lease") > 1000

    lock.extend(0.1, replace_ttl=True)
    assert rival.acquire(blocking_timeout=60)
    with pytest.raises(LockNotOwnedError):
        lock.release()
    rival.release()


def test_a_write_on_one_node_invalidates_the_caches_on_the_others(urls, eventually):
    writer = redis.Redis.from_url(urls[0])
    readers = [redis.Redis.from_url(url, protocol=3, cache_config=CacheConfig()) for url in urls]

    def all_read(expected):
        eventually(expected, lambda: all(reader.get("price") == expected for reader in readers))
        assert [reader.get_cache().size for reader in readers] == [1, 1, 1]

    for price in (b"1", b"2", b"3"):
        writer.set("price", price)
        all_read(price)
    writer.eval("redis.call('SET', KEYS[1], 'from a script')", 1, "price")
    all_read(b"from a script")
    writer.pexpire("price", 100)
    eventually("the expiry", lambda: all(reader.get("price") is None for reader in readers))
