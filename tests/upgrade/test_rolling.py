"""Three nodes roll from the release that $BELFRY_RELEASED names to $BELFRY, under traffic."""

import json
import os
import subprocess

import pytest
import redis
from conftest import PATIENCE, wait_until
from upgrade.traffic import CHANNEL, Traffic, connect

RELEASED, CURRENT = os.environ["BELFRY_RELEASED"], os.environ["BELFRY"]
# A slow election on a busy machine is no failure here.
FLAGS = ["--snapshot-after", "256KiB", "--leader-timeout", "30s"]
LEVEL_2_WRITE = ["SET", "fresh", "value", "IFDNE", "0" * 16]
LEVEL_2_READ = ["DIGEST", "text"]
LEVEL_2_QUEUES = [
    ["LPUSH", "list", "job"],
    ["BLPOP", "list", 1],
    ["SADD", "set", "job"],
    ["ZADD", "sorted", 1, "job"],
    ["EVAL", "return redis.call('set', KEYS[1], 1)", 1, "scripted"],
    ["SCRIPT", "LOAD", "return 1"],
]
FAR_FUTURE_MS = 4_000_000_000_000
FILLER = {f"filler:{number}": f"{number:08}" * 4000 for number in range(40)}
SNAPSHOT_INSTALLED = "catching up from the leader's snapshot"


def status(node):
    command = [node.program, "cluster", "status", "--json", "--node", node.grpc]
    return json.loads(subprocess.check_output(command, timeout=PATIENCE))


def leader_last(nodes):
    leaders = [each["address"] for each in status(nodes[0])["members"] if each["role"] == "leader"]
    return leaders and sorted(nodes, key=lambda node: node.peer in leaders)


def start(node, program, traffic):
    node.start(node.flags, program)
    wait_until("a quorum", lambda: node.passes("/readyz") and node.passes("/readyz/quorum"))
    # A read waits for it to catch up.
    connect(node).dbsize()
    traffic.join(node)
    traffic.assert_complete()


def upgrade(node, traffic):
    traffic.stop_node(node)
    traffic.assert_complete()
    start(node, CURRENT, traffic)


def write_samples(node, name):
    """One of each thing that a snapshot holds."""
    client = connect(node)
    client.set(f"{name}:text", "lasting")
    client.set(f"{name}:expiring", 7, pxat=FAR_FUTURE_MS)
    client.hset(f"{name}:hash", mapping={"kept": 1, "expiring": 2})
    client.hpexpireat(f"{name}:hash", FAR_FUTURE_MS, "expiring")


def assert_samples(node, name):
    client = connect(node)
    assert client.mget(f"{name}:text", f"{name}:expiring") == ["lasting", "7"]
    assert client.pexpiretime(f"{name}:expiring") == FAR_FUTURE_MS
    assert client.hgetall(f"{name}:hash") == {"kept": "1", "expiring": "2"}
    assert client.hpexpiretime(f"{name}:hash", "kept", "expiring") == [-1, FAR_FUTURE_MS]


def assert_level_2_is_refused(node, old_nodes):
    for command in LEVEL_2_WRITE, LEVEL_2_READ, *LEVEL_2_QUEUES:
        with pytest.raises(redis.ResponseError, match="upgrade") as refusal:
            connect(node).execute_command(*command)
        for old in old_nodes:
            assert old.peer in str(refusal.value)


def assert_clients_are_sent_only_to(upgraded):
    """The release has no ports for cluster-mode and Sentinel clients, but its subscribers count."""
    host = upgraded[0].host
    with redis.RedisCluster(host, upgraded[0].cluster_port) as client:
        assert {node.port for node in client.get_nodes()} == {it.cluster_port for it in upgraded}
        assert client.get("text") == b"value"
        assert (
            client.pubsub_numsub(CHANNEL, target_nodes="all")[0][1]
            == (connect(upgraded[0]).pubsub_numsub(CHANNEL)[0][1])
        )
    sentinel = redis.Sentinel([(host, upgraded[0].sentinel_port)], min_other_sentinels=2)
    assert sentinel.discover_master("mymaster") in [(host, node.resp_port) for node in upgraded]


def takes_level_2_write(node):
    try:
        return connect(node).execute_command(*LEVEL_2_WRITE)
    except redis.ResponseError as refusal:
        if "upgrade" not in str(refusal):
            raise


def test_a_cluster_rolls_from_the_release_with_nothing_lost(start_cluster):
    nodes = start_cluster(flags=FLAGS, program=RELEASED)
    first, second, last = wait_until("a leader", lambda: leader_last(nodes))
    with pytest.raises(redis.ResponseError, match="unknown command"):
        connect(first).execute_command(*LEVEL_2_READ)
    connect(first).set("text", "value")
    write_samples(first, "old")
    traffic = Traffic()
    for node in nodes:
        traffic.join(node)
    traffic.assert_complete()

    # New followers of an old leader.
    upgrade(first, traffic)
    assert_level_2_is_refused(first, [second, last])
    write_samples(first, "mixed")
    upgrade(second, traffic)
    assert_level_2_is_refused(second, [last])
    assert_clients_are_sent_only_to([first, second])
    traffic.assert_complete()

    # The old node is away while the new ones cut their logs, and returns as their follower.
    traffic.stop_node(last)
    assert_level_2_is_refused(first, [last])
    write_samples(second, "new")
    for _ in range(8):
        for key, value in FILLER.items():
            connect(first).set(key, value)
    installs = last.log.read_text().count(SNAPSHOT_INSTALLED)
    start(last, RELEASED, traffic)
    assert last.log.read_text().count(SNAPSHOT_INSTALLED) > installs
    for name in "old", "mixed", "new":
        assert_samples(last, name)
    for node in first, second:
        assert_level_2_is_refused(node, [last])
    traffic.assert_complete()
    assert connect(last).get("fresh") is None

    upgrade(last, traffic)
    wait_until("the feature level to rise", lambda: takes_level_2_write(first))
    # Each starts once more, now on what it has stored at the new level.
    for node in nodes:
        upgrade(node, traffic)
        client = connect(node)
        assert client.get("fresh") == "value"
        assert len(client.execute_command(*LEVEL_2_READ)) == 16
        assert client.mget(FILLER) == list(FILLER.values())
        for name in "old", "mixed", "new":
            assert_samples(node, name)
