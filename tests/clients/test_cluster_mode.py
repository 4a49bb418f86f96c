"""Clients in cluster mode, before and after the death of the node that has slot 0."""

import asyncio
import os

import glide
import pytest
import redis
import redis.asyncio
from clients.failover import (
    FLAGS,
    LOGIN,
    PASSWORD,
    await_slots,
    kill_oldest,
    retried,
    retried_async,
    slot_ports,
)
from conftest import PATIENCE

# Between them, each covers every node's slots.
KEYS = sorted(f"key:{number}" for number in range(400))
CHANNELS = sorted(f"room:{number}" for number in range(12))


@pytest.fixture
def mortal(start_cluster):
    return start_cluster(flags=FLAGS)


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(mortal, protocol):
    client = redis.RedisCluster(mortal[0].host, mortal[0].cluster_port, protocol=protocol, **LOGIN)
    rooms = client.pubsub()
    rooms.ssubscribe(*CHANNELS)

    def use(value, nodes):
        retried("writes", lambda: client.mset_nonatomic(dict.fromkeys(KEYS, value)))
        assert {client.get_node_from_key(key).port for key in KEYS} == {
            node.cluster_port for node in nodes
        }
        assert client.mget_nonatomic(KEYS) == [value] * len(KEYS)
        assert sorted(client.scan_iter()) == KEYS
        assert sorted(client.keys(target_nodes="all")) == KEYS
        assert client.dbsize(target_nodes="all") == len(KEYS)

        def is_subscribed():
            rooms.get_sharded_message()
            counts = client.pubsub_shardnumsub(*CHANNELS, target_nodes="all")
            return counts == [(name, 1) for name in CHANNELS]

        retried("the subscriptions", is_subscribed)
        for name in CHANNELS:
            client.spublish(name, value)
        heard = []

        def has_heard_all():
            message = rooms.get_sharded_message(ignore_subscribe_messages=True)
            heard.extend([(message["channel"], message["data"])] if message else [])
            return len(heard) == len(CHANNELS)

        retried("the messages", has_heard_all)
        assert sorted(heard) == [(name, value) for name in CHANNELS]

    use("before", mortal)
    use("after", kill_oldest(mortal))


async def test_redis_py_with_asyncio(mortal):
    client = redis.asyncio.RedisCluster(mortal[0].host, mortal[0].cluster_port, **LOGIN)
    await client.initialize()
    rooms = client.pubsub()
    await rooms.ssubscribe(*CHANNELS)

    async def is_subscribed():
        await rooms.get_sharded_message()
        counts = await client.pubsub_shardnumsub(*CHANNELS, target_nodes="all")
        return counts == [(name, 1) for name in CHANNELS]

    async def use(value):
        await retried_async(lambda: client.mset_nonatomic(dict.fromkeys(KEYS, value)))
        assert await client.mget_nonatomic(KEYS) == [value] * len(KEYS)
        assert sorted([key async for key in client.scan_iter()]) == KEYS
        assert await client.dbsize(target_nodes="all") == len(KEYS)
        await retried_async(is_subscribed)
        for name in CHANNELS:
            await client.spublish(name, value)
        heard = [
            await retried_async(lambda: rooms.get_sharded_message(ignore_subscribe_messages=True))
            for _ in CHANNELS
        ]
        assert sorted((it["channel"], it["data"]) for it in heard) == [
            (name, value) for name in CHANNELS
        ]

    await use("before")
    kill_oldest(mortal)
    await use("after")
    await rooms.aclose()
    await client.aclose()


async def test_glide(mortal):
    settings = glide.GlideClusterClientConfiguration(
        [glide.NodeAddress(node.host, node.cluster_port) for node in mortal],
        credentials=glide.ServerCredentials(PASSWORD),
        request_timeout=PATIENCE * 1000,
        advanced_config=glide.AdvancedGlideClusterClientConfiguration(
            connection_timeout=PATIENCE * 1000
        ),
    )
    client = await glide.GlideClusterClient.create(settings)
    await client.ssubscribe(set(CHANNELS))

    async def scan(cursor, pages=float("inf")):
        found = []
        while not cursor.is_finished() and (pages := pages - 1) >= 0:
            cursor, keys = await client.scan(cursor, count=20)
            found += [key.decode() for key in keys]
        return cursor, found

    async def is_subscribed():
        return set((await client.pubsub_shardnumsub(CHANNELS)).values()) == {1}

    async def use(value):
        await retried_async(lambda: client.mset(dict.fromkeys(KEYS, value)), [glide.GlideError])
        assert await client.mget(KEYS) == [value] * len(KEYS)
        await retried_async(is_subscribed, [glide.GlideError])
        assert await client.dbsize() == len(KEYS)
        assert sorted((await scan(glide.ClusterScanCursor()))[1]) == KEYS
        for name in CHANNELS:
            await client.publish(value, name, sharded=True)
        heard = [await client.get_pubsub_message() for _ in CHANNELS]
        assert sorted((it.channel.decode(), it.message) for it in heard) == [
            (name, value) for name in CHANNELS
        ]

    await use(b"before")
    cursor, begun = await scan(glide.ClusterScanCursor(), pages=1)
    assert len(begun) < len(KEYS)
    await asyncio.to_thread(await_slots, kill_oldest(mortal))
    await use(b"after")
    assert sorted({*begun, *(await scan(cursor))[1]}) == KEYS
    await client.close()


def test_redis_cli_and_redis_benchmark(mortal, run, spawn):
    def at(node):
        return ["-h", node.host, "-p", node.cluster_port, "-a", PASSWORD]

    def cli(node, *words):
        return ["redis-cli", "--no-auth-warning", "-c", *at(node), *words]

    def use(nodes):
        first, last = nodes[0], nodes[-1]
        listener = spawn(*cli(last, "SSUBSCRIBE", "room"))
        assert listener.lines(3) == ["ssubscribe", "room", "1"]
        run(*cli(first, "SPUBLISH", "room", "hello"))
        assert listener.lines(3) == ["smessage", "room", "hello"]

        benchmark = ["redis-benchmark", "--cluster", *at(first), "-q", "-n", 300, "-c", 6, "-P", 5]
        assert f"Cluster has {len(nodes)} master nodes" in run(*benchmark, "SPUBLISH", "{tag}", "x")
        # It puts a tag for each node's slots in the key, and ends with 1 at any error reply.
        assert run(*cli(first, "FLUSHALL")) == "OK\n"
        run(*benchmark, "-t", "set,get")
        keys = [key for node in nodes for key in run(*cli(node, "--scan")).split()]
        assert len(set(keys)) == len(keys) == sum(int(run(*cli(it, "DBSIZE"))) for it in nodes)
        assert keys
        assert run(*cli(last, "EXISTS", *keys)) == f"{len(keys)}\n"
        check = ["--cluster", "check", f"{first.host}:{first.cluster_port}"]
        assert "All 16384 slots covered" in run("redis-cli", *check, env=environment)

    environment = os.environ | {"REDISCLI_AUTH": PASSWORD}
    use(mortal)
    await_slots(survivors := kill_oldest(mortal))
    use(survivors)


def test_shard_channels_work_on_the_last_node(mortal):
    client = redis.RedisCluster(mortal[0].host, mortal[0].cluster_port, **LOGIN)
    await_slots(survivors := kill_oldest(mortal))
    [last] = kill_oldest(survivors)
    with redis.Redis(last.host, last.resp_port, **LOGIN).pubsub() as rooms:
        rooms.ssubscribe(*CHANNELS)
        assert all(rooms.get_message(timeout=PATIENCE) for _ in CHANNELS)
        for name in CHANNELS:
            assert retried("a publish", lambda name=name: client.spublish(name, "x")) == 1
    assert slot_ports(last) == [last.cluster_port]


def test_slots_and_key_specs_are_those_of_redis(cluster, spawn, tmp_path):
    path = str(tmp_path / "socket")
    flags = ["--port", 0, "--unixsocket", path, "--dir", tmp_path, "--save", ""]
    spawn("redis-server", *flags)
    theirs = redis.Redis(unix_socket_path=path, decode_responses=True, protocol=3)
    ours = redis.Redis(cluster[0].host, cluster[0].cluster_port, decode_responses=True, protocol=3)
    retried("Redis", theirs.ping)

    def places(client, name):
        """Where the keys are. Neighbours that Redis gives a spec each may share one here."""
        [described] = client.execute_command("COMMAND INFO", name)
        specs = [(it["begin_search"], it["find_keys"]) for it in described[8]]
        is_movable = "movablekeys" in described[2]
        return specs if is_movable or len(specs) < 2 else None, described[3:6], is_movable

    for name in set(ours.command_list()) - {"client|no-echo"}:  # Redis lacks that one.
        specs, *rest = places(theirs, name)
        our_specs, *our_rest = places(ours, name)
        assert rest == our_rest, name
        assert specs in (None, our_specs), name
    for key in b"", b"somekey", b"{a}b{c}", b"a{}{b}", b"{{a}}", b"a{b", b"}{\xff}":
        assert ours.execute_command("CLUSTER", "KEYSLOT", key) == redis.crc.key_slot(key)


def test_tls_with_a_certificate_for_the_client_host(start_cluster, run, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    request += " -addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    run("openssl", *request.split(), "-out", cert, "-keyout", key)
    flags = [*FLAGS, "--tls-cert", cert, "--tls-key", key, "--client-host", "localhost"]
    nodes = start_cluster(flags=flags, authority=cert)
    login = LOGIN | {"ssl": True, "ssl_ca_certs": str(cert)}
    client = redis.RedisCluster("localhost", nodes[0].cluster_port, **login)
    assert all(client.mset_nonatomic(dict.fromkeys(KEYS, "value")))
    assert len(client.get_nodes()) == 3
    sentinel = redis.Sentinel([("localhost", nodes[1].sentinel_port)], 2, login, **login)
    assert sentinel.discover_master("mymaster")[0] == "localhost"
    assert sentinel.master_for("mymaster").dbsize() == len(KEYS)
