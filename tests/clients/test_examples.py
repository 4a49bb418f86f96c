"""Runs crates/client/examples/, which `cargo test --workspace` builds beside $BELFRY."""

import os
import subprocess
import sys
from pathlib import Path

import redis


def example(name):
    return Path(os.environ["BELFRY"]).parent / "examples" / name


def test_hello(start_cluster, run):
    [node] = start_cluster(size=1)
    assert run(example("hello"), node.grpc) == "hello reached 1 subscriber(s)\n"


def test_chat(cluster, spawn, run):
    ada = spawn(example("chat"), "ada", cluster[0].grpc, stdin=subprocess.PIPE)
    assert ada.line() == "ada joined"
    run(example("chat"), "bob", cluster[1].grpc, input="hi\n")
    assert ada.lines(3) == ["bob joined", "bob: hi", "bob left"]


def test_cache(cluster, spawn):
    with redis.Redis.from_url(cluster[0].redis_url) as writer:
        writer.config_set("notify-keyspace-events", "KSA")
        writer.hset("settings", "font", "mono")
        cache = spawn(example("cache"), cluster[1].grpc)
        assert cache.line() == 'loaded: [(b"font", b"mono")]'

        writer.hset("settings", mapping={"font": "serif", "a,1:b": "x"})
        assert cache.lines(2) == [
            'reloaded font: [(b"font", b"serif")]',
            'reloaded a,1:b: [(b"a,1:b", b"x"), (b"font", b"serif")]',
        ]
        writer.hdel("settings", "a,1:b")
        assert cache.line() == 'reloaded a,1:b: [(b"font", b"serif")]'
        writer.delete("settings")
        assert cache.line() == "loaded: []"


def test_bridge(cluster, generated, pytestconfig, run):
    script = pytestconfig.rootpath.parent / "crates/client/examples/bridge.py"
    env = os.environ | {"PYTHONPATH": str(generated)}
    output = run(sys.executable, script, cluster[0].grpc, cluster[1].redis_url, env=env)
    assert output == "news: hello from redis-py\nnews: goodbye\n"


def test_resume(start_cluster, generated, pytestconfig, spawn):
    nodes = start_cluster()
    script = pytestconfig.rootpath.parent / "crates/client/examples/resume.py"
    env = os.environ | {"PYTHONPATH": str(generated)}
    subscriber = spawn(sys.executable, script, nodes[0].grpc, nodes[1].grpc, env=env)
    assert subscriber.line() == f"on {nodes[0].grpc}"
    with redis.Redis.from_url(nodes[2].redis_url) as publisher:
        publisher.publish("news", "before")
        assert subscriber.line() == "before"
        nodes[0].kill()
        publisher.publish("news", "meanwhile")
        assert subscriber.lines(2) == [f"on {nodes[1].grpc}", "meanwhile"]
