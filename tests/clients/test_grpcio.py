import importlib

import grpc
import pytest
import redis


class Service:
    """One generated stub and its messages, with a node's password on every call."""

    def __init__(self, node, module, stub):
        self.messages = importlib.import_module(f"belfry.v1.{module}_pb2")
        stubs = importlib.import_module(f"belfry.v1.{module}_pb2_grpc")
        self.stub = getattr(stubs, stub)(grpc.insecure_channel(node.grpc))
        self.metadata = [("authorization", f"Bearer {node.password}")] if node.password else []

    def call(self, method, **fields):
        request = getattr(self.messages, f"{method}Request")(**fields)
        return getattr(self.stub, method)(request, metadata=self.metadata, timeout=60)


pytestmark = pytest.mark.usefixtures("generated")


def test_a_default_subscriber_survives_a_message_over_its_limit(nodes, channel):
    name = channel.encode()
    sender, listener = (Service(node, "pubsub", "PubSubStub") for node in nodes[:2])
    responses = listener.call("Subscribe", patterns=[name + b"*"])
    assert next(responses).confirmation.subscriptions == 1

    sender.call("Publish", channel=name, payload=bytes(5 << 20))
    notice = next(responses).notice
    assert (notice.kind, notice.channel) == (sender.messages.NOTICE_KIND_MESSAGE_TOO_LARGE, name)
    sender.call("Publish", channel=name, payload=b"\xff\0")
    [message] = next(responses).messages
    assert (message.channel, message.pattern, message.payload) == (name, name + b"*", b"\xff\0")
    responses.cancel()


def test_a_watcher_sees_a_redis_write(nodes, channel):
    keyspace = Service(nodes[1], "keyspace", "KeyspaceStub")
    responses = keyspace.call("Watch", key=channel.encode())
    next(responses)
    with redis.Redis.from_url(nodes[0].redis_url) as writer:
        writer.set(channel, "on")
    event = next(event for response in responses for event in response.events)
    assert (event.kind, event.value) == (keyspace.messages.EVENT_KIND_SET, b"on")
    assert keyspace.call("Get", key=channel.encode()).value == b"on"
    responses.cancel()
