"""HAProxy and Prometheus, as docker-compose.yml sets them up."""

import contextlib
import json
import math
import os
import re
from urllib.parse import urlencode

import pytest
from conftest import wait_until
from deploy.compose.project import CHANNEL, NODES, run, running_project
from deploy.web import http_get, wait_for

from deploy.monitoring import alerts, dashboard_queries

BALANCER = 0


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    with running_project(tmp_path_factory.mktemp("compose"), ["balancer", "prometheus"]) as compose:
        yield compose


def prometheus(compose, path, **parameters):
    url = f"http://127.0.0.1:{compose.ports['PROMETHEUS_PORT']}/api/v1/{path}"
    return json.loads(http_get(f"{url}?{urlencode(parameters)}"))["data"]


def values(compose, query):
    query = query.replace("$job", "belfry").replace("$__rate_interval", "1m")
    return [float(each["value"][1]) for each in prometheus(compose, "query", query=query)["result"]]


def test_each_query_of_the_dashboard_has_figures_and_no_alert_fires(compose):
    wait_for("three scrapes", lambda: values(compose, "sum(up)") == [3])
    client = compose.redis(1)
    client.xadd("jobs", {"field": "value"})
    wait_until("the stream", lambda: values(compose, "max(belfry_streams_entries)") == [1])

    def has_figures(query):
        client.publish(CHANNEL, "traffic")
        client.set("brief", "value", px=1)
        return any(map(math.isfinite, values(compose, query)))

    with compose.resp_subscriber(2):
        for query in dashboard_queries():
            if "certificate" in query:
                assert values(compose, query) == [], "these nodes have none"
                continue
            if "by (db, stream" in query:
                assert values(compose, query) == [], "the scraper's user may read no stream"
                continue
            wait_until(query, lambda query=query: has_figures(query))
    [group] = prometheus(compose, "rules")["groups"]
    states = {rule["name"]: (rule["health"], rule["state"] == "firing") for rule in group["rules"]}
    assert states == {alert["alert"]: ("ok", False) for alert in alerts()}


def balanced_subscribers(compose, stack, nodes):
    """Subscribes through the balancer until each of the nodes has a subscriber."""
    readers = []

    def is_spread():
        readers.append(stack.enter_context(compose.resp_subscriber(BALANCER)))
        metrics = (compose.get(node, "/metrics") for node in nodes)
        return all(re.search(r"^belfry_subscribers\S* [1-9]", each, re.M) for each in metrics)

    wait_until("a subscriber on each node", is_spread)
    return readers


def assert_publishes_arrive(compose, nodes):
    with contextlib.ExitStack() as stack:
        readers = balanced_subscribers(compose, stack, nodes)
        readers.append(stack.enter_context(compose.grpc_subscriber(BALANCER)))
        login = [f"--node=127.0.0.1:{compose.ports['GRPC0']}", f"--password={compose.password}"]
        compose.redis(BALANCER).publish(CHANNEL, "over RESP")
        run(os.environ["BELFRY"], "pub", CHANNEL, "over gRPC", *login)
        for read in readers:
            assert sorted(read(2)) == ["over RESP", "over gRPC"]


def test_the_balancer_serves_while_a_node_is_away_and_prometheus_notices(compose):
    assert_publishes_arrive(compose, NODES)

    run("docker", "stop", compose.containers[3])
    # No connection may fail, even before the health check has noticed.
    assert_publishes_arrive(compose, NODES[:2])
    down = 'ALERTS{alertname="BelfryNodeDown", instance="node3:8379"}'
    wait_until("the alert", lambda: values(compose, down))

    run("docker", "start", compose.containers[3])
    compose.settle()
    assert_publishes_arrive(compose, NODES)
