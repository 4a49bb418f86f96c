"""Clients that run as programs of their own."""

import base64
import json
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.mark.parametrize(
    ("interpreter", "script"), [("node", "node_redis.js"), ("ruby", "ruby_redis.rb")]
)
def test_script(nodes, interpreter, script, channel, run):
    output = run(interpreter, HERE / script, nodes[0].redis_url, nodes[1].redis_url, channel)
    assert output.splitlines() == ["stored", f"{channel} one", f"{channel}.a two"]


def redis_cli(node, *words):
    return ["redis-cli", "--no-auth-warning", "-u", node.redis_url, *words]


def grpcurl(node, method, **request):
    """A call by reflection. JSON carries bytes as base64."""
    header = ["-H", f"authorization: Bearer {node.password}"] if node.password else []
    body = json.dumps(request, default=lambda value: base64.b64encode(value).decode())
    data = ["-d", body] if request else []
    return ["grpcurl", "-plaintext", *header, *data, node.grpc, method]


def read_json(program):
    """grpcurl indents each response, so a brace at the margin ends it."""
    lines = [program.line()]
    while lines[-1] not in ("}", "{}"):
        lines.append(program.line())
    return json.loads("".join(lines))


@pytest.mark.parametrize("protocol", ["-2", "-3"])
def test_redis_cli_and_grpcurl_share_a_channel(nodes, protocol, channel, spawn, run):
    name = channel.encode()
    resp = spawn(*redis_cli(nodes[1], protocol, "SUBSCRIBE", channel))
    grpc = spawn(*grpcurl(nodes[2], "belfry.v1.PubSub/Subscribe", channels=[name]))
    assert resp.lines(3) == ["subscribe", channel, "1"]
    assert read_json(grpc) == {"confirmation": {"subscriptions": "1"}}

    def expect(text):
        assert resp.lines(3) == ["message", channel, text]
        [message] = read_json(grpc)["messages"]
        assert base64.b64decode(message["payload"]) == text.encode()

    # A repeat would come in place of the next message.
    run(*redis_cli(nodes[0], protocol, "PUBLISH", channel, "from redis-cli"))
    expect("from redis-cli")
    request = {"channel": name, "payload": b"from grpcurl", "ack": "ACK_CLUSTER"}
    answer = run(*grpcurl(nodes[0], "belfry.v1.PubSub/Publish", **request))
    assert json.loads(answer) == {"receivers": "2"}
    expect("from grpcurl")
    run(*redis_cli(nodes[0], protocol, "PUBLISH", channel, "end"))
    expect("end")


def test_grpcurl_reaches_every_service(nodes, channel, run):
    def call(node, method, **request):
        return json.loads(run(*grpcurl(node, method, **request)))

    services = set(run(*grpcurl(nodes[0], "list")).split())
    assert {"belfry.v1.Cluster", "belfry.v1.Keyspace", "belfry.v1.PubSub"} <= services
    assert call(nodes[0], "grpc.health.v1.Health/Check") == {"status": "SERVING"}
    assert len(call(nodes[0], "belfry.v1.Cluster/Status")["members"]) == 3
    assert call(nodes[0], "belfry.v1.Keyspace/Set", key=channel.encode(), value=b"on")["written"]
    assert run(*redis_cli(nodes[1], "GET", channel)) == "on\n"


def test_belfry_sub_escapes_control_bytes_on_a_terminal(cluster, channel, run, spawn):
    screen, terminal = os.openpty()
    command = [os.environ["BELFRY"], "sub", channel, "--raw", "--count", "1"]
    with open(screen) as output, open(terminal, "w") as device:
        spawn("sh", "-c", 'exec "$@" >&2', "sh", *command, "-n", cluster[1].grpc, stderr=device)
        assert output.readline() == "belfry: subscribed\n"
        run(*redis_cli(cluster[0], "PUBLISH", channel, "\x1b[2Jgrüß\u009b"))
        assert output.readline() == "\\x1b[2Jgrüß\\xc2\\x9b\n"
