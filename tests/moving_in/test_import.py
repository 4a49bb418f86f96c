"""`belfry import` from real servers, and from the files that they save."""

import os
import signal
import subprocess
import threading

import pytest
import redis
from conftest import PATIENCE
from moving_in import keys
from moving_in.servers import connect


def run_import(source, node, *flags, code=0):
    command = [os.environ["BELFRY"], "import", source, "--to", node.resp, *flags]
    done = subprocess.run(command, capture_output=True, text=True, timeout=5 * PATIENCE)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("product", ["redis", "valkey", "redis-6"])
def test_every_type_arrives_from_the_server_and_from_its_file(product, start_server, node):
    server, exact = start_server(product), product != "redis-6"
    sizes = {0: [1, 5, 200], 7: [3000], 15: [4]}
    for db, each in sizes.items():
        for size in each:
            keys.fill(server.client(db=db), size, field_ttls=exact)
    if product == "redis":
        server.client(db=7).execute_command("XNACK", "3000:x", "readers", "FAIL", "IDS", 1, "9-8")
    server.call("SAVE")
    expected = {db: keys.read(server.client(db=db), exact) for db in sizes}

    for source in (server.url, server.rdb):
        connect(node.resp_port).flushall()
        assert "30 copied" in run_import(source, node)
        for db in sizes:
            assert keys.read(connect(node.resp_port, db=db), exact) == expected[db]
        assert "0 copied, 30 already there" in run_import(source, node)


def test_a_user_who_may_only_read_is_enough(start_server, node):
    server = start_server()
    keys.fill(server.client(), 3000)
    keys.fill(server.client(db=1), 2)
    rights = ["+@read", "+@connection", "+@transaction", "+info", "~*"]
    server.call("ACL", "SETUSER", "reader", "on", ">p@ss", *rights)
    server.call("SAVE")

    run_import(server.url.replace("//", "//reader:p%40ss@") + "/0", node)
    assert keys.read(connect(node.resp_port)) == keys.read(server.client())
    assert keys.read(connect(node.resp_port, db=1)) == {}
    assert server.call("ACL", "LOG") == []
    assert b"rdb_changes_since_last_save:0\r" in server.call("INFO")


def test_a_cluster_is_read_from_any_of_its_nodes(redis_cluster, node):
    first = redis_cluster[0]
    client = redis.RedisCluster("127.0.0.1", first.port, password="s3cret")
    for number in range(60):
        client.set(f"string:{number}", number)
        client.rpush(f"list:{number}", *range(number * 5 + 1))
    shards = [keys.read(server.client()) for server in redis_cluster]
    assert all(shards)

    assert "NOAUTH" in run_import(first.url, node, code=1)
    run_import(first.url, node, "--redis-password", "s3cret")
    assert keys.read(connect(node.resp_port)) == shards[0] | shards[1] | shards[2]


def test_tls_and_passwords_on_both_sides(guarded_redis, guarded_cluster):
    (server, flags), node = guarded_redis, guarded_cluster[1]
    keys.fill(server.client(), 500)
    flags += ["--password", node.password]

    assert "certificate" in run_import(server.url, node, *flags[2:], code=1)
    run_import(server.url, node, *flags)
    other_node = connect(guarded_cluster[2].resp_port, password=node.password)
    assert keys.read(other_node) == keys.read(server.client())


def test_what_belfry_cannot_hold_is_listed_by_type(start_server, node):
    server = start_server("redis", "--databases", 20)
    server.call("SET", "kept", 1)
    server.call("ARSET", "sparse", 5, "x")
    for key in ("vectors", "more vectors"):
        server.call("VADD", key, "VALUES", 2, 1, 2, "a")
    server.call("FUNCTION", "LOAD", "#!lua name=l\nredis.register_function('f', function() end)")
    server.client(db=16).set("far", 1)
    server.call("SAVE")

    for source in (server.url, server.rdb):
        text = run_import(source, node, "--replace", code=1)
        assert text.startswith("1 copied, 0 already there, 0 expired, 5 left out")
        assert "db 16: far" in text
        for line in ("array: 1", "vectorset: 2", "function library: 1", "string: 1"):
            assert f"\n{line} left out" in text
        assert list(keys.read(connect(node.resp_port))) == [b"kept"]


def test_only_belfry_s_standalone_port_is_a_destination(start_server, node):
    server = start_server()
    connect(node.resp_port).set("key", 1)
    server.resp = f"127.0.0.1:{server.port}"
    assert "not a belfry node" in run_import(node.redis_url, server, code=1)
    assert server.call("DBSIZE") == 0

    node.resp = f"{node.host}:{node.cluster_port}"
    assert "port for standalone ones" in run_import(server.url, node, code=1)


def test_a_full_keyspace_stops_the_import(start_server, start_cluster):
    server, (node,) = start_server(), start_cluster(size=1, flags=["--max-keyspace", "200KiB"])
    keys.fill(server.client(), 10000)
    assert "OOM" in run_import(server.url, node, code=1)
    assert connect(node.resp_port).keys("belfry:*") == []


def test_an_interrupted_import_leaves_no_half_key_and_can_be_run_again(start_server, node, belfry):
    server, client = start_server(), connect(node.resp_port)
    server.call("EVAL", "for n = 1, 200000 do redis.call('RPUSH', 'long', n) end", 0)
    keys.fill(server.client(db=1), 5)
    events = client.pubsub()
    client.config_set("notify-keyspace-events", "Eg")
    events.subscribe("__keyevent@0__:expire")
    events.parse_response()

    program = belfry("import", server.url, to=[node])
    staging = events.parse_response()[2]
    program.kill()
    assert program.process.returncode == -signal.SIGKILL
    assert client.llen("long") == 0 < client.llen(staging) < 200000
    assert client.pttl(staging) > 0

    run_import(server.url, node)
    assert client.lrange("long", 0, -1) == server.call("LRANGE", "long", 0, -1)
    assert keys.read(connect(node.resp_port, db=1)) == keys.read(server.client(db=1))


def test_a_key_that_changes_while_it_is_read_is_not_copied_torn(start_server, node):
    server, size = start_server(), 100000
    server.call("RPUSH", "ring", *range(size))
    done = threading.Event()

    def rotate():
        client = server.client()
        while not done.is_set():
            client.rpoplpush("ring", "ring")

    thread = threading.Thread(target=rotate)
    thread.start()
    try:
        command = [os.environ["BELFRY"], "import", server.url, "--to", node.resp]
        outcome = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    finally:
        done.set()
        thread.join()
    copied = sorted(map(int, connect(node.resp_port).lrange("ring", 0, -1)))
    # It is whole only if the writer happened to rest for an entire reading.
    assert copied == (list(range(size)) if outcome.returncode == 0 else [])
    assert copied or "kept changing" in outcome.stdout
