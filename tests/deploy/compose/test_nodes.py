"""The three nodes of docker-compose.yml."""

import json
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from deploy.compose.project import CHANNEL, NODES, run, running_project
from deploy.web import wait_for


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    with running_project(tmp_path_factory.mktemp("compose")) as compose:
        yield compose


def numbered(name, count=200):
    return [f"{name}-{number}" for number in range(count)]


def publish(client, payloads):
    pipeline = client.pipeline(transaction=False)
    for payload in payloads:
        pipeline.publish(CHANNEL, payload)
    pipeline.execute()
    return payloads


def assert_complete(read, *streams):
    """Each publisher's payloads arrive once and in order, however they interleave."""
    received = read(sum(map(len, streams)))
    for stream in streams:
        members = set(stream)
        assert [payload for payload in received if payload in members] == stream


def test_nodes_are_healthy_unprivileged_and_need_a_password(compose):
    for node in NODES:
        wait_for(
            "health", lambda n=node: compose.inspect(n)["State"]["Health"]["Status"] == "healthy"
        )
        container = compose.inspect(node)
        assert container["Config"]["User"] == "65534:65534"
        published = container["HostConfig"]["PortBindings"]
        assert set(published) == {f"{port}/tcp" for port in (6379, 7379, 8379, 16379, 26379)}
        assert {one["HostIp"] for port in published.values() for one in port} == {"127.0.0.1"}
    with pytest.raises(redis.AuthenticationError):
        redis.Redis("127.0.0.1", compose.ports["RESP1"], retry=None).ping()

    scraper = "metrics:" + compose.exec(1, "secret", "--show", "/secrets/metrics/password")
    assert "belfry_build_info" in compose.get(1, "/metrics", scraper)
    with pytest.raises(urllib.error.HTTPError, match="403"):
        compose.get(1, "/status.json", scraper)


def test_a_publish_reaches_both_protocols_on_the_other_nodes(compose):
    with compose.resp_subscriber(2) as resp, compose.grpc_subscriber(3) as grpc:
        sent = publish(compose.redis(1), numbered("a"))
        assert_complete(resp, sent)
        assert_complete(grpc, sent)


def test_the_host_and_containers_are_each_given_addresses_that_they_can_reach(compose):
    def published(kind):
        return {("127.0.0.1", compose.ports[f"{kind}{node}"]) for node in NODES}

    login = {"password": compose.password}
    with redis.RedisCluster("127.0.0.1", compose.ports["CLUSTER2"], **login) as client:
        assert {(node.host, node.port) for node in client.get_nodes()} == published("CLUSTER")
        assert all(client.set(key, "value") for key in numbered("spread", 20))
    sentinel = redis.Sentinel(published("SENTINEL"), sentinel_kwargs=login, **login)
    assert sentinel.discover_master("mymaster") in published("RESP")
    assert sentinel.master_for("mymaster").get("spread-0") == b"value"

    flags = "--subscription=shard --channels=3 --publishers=3 --subscribers=3 --duration=100ms"
    report = compose.exec(1, "bench", "--json", "--cluster", "--node=node2:16379", *flags.split())
    assert json.loads(report)["nodes"] == 3


def test_a_node_cut_off_the_network_loses_nothing(compose):
    network, container = f"{compose.project}_default", compose.containers[3]
    # Inside the container, since the cut takes its published ports too.
    with compose.resp_subscriber(2) as outside, compose.grpc_subscriber(3, inside=True) as inside:
        publisher = compose.redis(1)
        from_outside = publish(publisher, numbered("before"))
        run("docker", "network", "disconnect", network, container)
        from_outside += publish(publisher, numbered("unnoticed"))
        wait_for("node1 to miss node3", lambda: compose.links(1) == 1)
        from_outside += publish(publisher, numbered("during"))
        from_inside = numbered("inside")
        compose.exec(3, "pub", CHANNEL, "--ack=local", input="\n".join(from_inside))
        wait_for("the majority to take a write", lambda: compose.get(1, "/readyz/quorum"))
        assert publisher.set("written", "during the cut")

        run("docker", "network", "connect", "--alias=node3", network, container)
        compose.settle()
        from_outside += publish(publisher, numbered("after"))
        assert_complete(outside, from_outside, from_inside)
        assert_complete(inside, from_outside, from_inside)
    assert compose.redis(3).get("written") == "during the cut"


@pytest.mark.parametrize("restarted", NODES)
def test_a_restart_loses_no_acknowledged_publish_and_no_key(compose, restarted):
    first, second = (node for node in NODES if node != restarted)
    with compose.resp_subscriber(first) as resp, compose.grpc_subscriber(second) as grpc:
        assert compose.redis(restarted).hset(f"node{restarted}", "field", "value") == 1
        parting = publish(compose.redis(restarted), numbered("parting"))
        publisher, steady = compose.redis(first), []
        with ThreadPoolExecutor() as background:
            restart = background.submit(run, "docker", "restart", compose.containers[restarted])
            while not restart.done():
                steady += publish(publisher, numbered(f"steady{len(steady)}", 10))
                time.sleep(0.02)
            restart.result()
        compose.settle()
        returning = publish(compose.redis(restarted), numbered("returning"))
        assert_complete(resp, parting + returning, steady)
        assert_complete(grpc, parting + returning, steady)
    for node in NODES:
        assert compose.redis(node).hgetall(f"node{restarted}") == {"field": "value"}


def test_keys_and_secrets_outlive_the_containers(compose):
    password = compose.password
    assert compose.redis(1).set("lasting", "value", ex=3600)
    compose("down")
    compose.up()
    assert compose.password == password
    for node in NODES:
        assert compose.redis(node).get("lasting") == "value"
        assert 0 < compose.redis(node).ttl("lasting") <= 3600
