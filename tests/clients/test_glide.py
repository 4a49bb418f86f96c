import pytest
from glide import (
    AdvancedGlideClientConfiguration,
    GlideClient,
    GlideClientConfiguration,
    NodeAddress,
    ProtocolVersion,
    ServerCredentials,
)

PATIENCE_MS = 60_000


async def connect(node, protocol):
    settings = GlideClientConfiguration(
        [NodeAddress(node.host, node.resp_port)],
        credentials=node.password and ServerCredentials(node.password),
        protocol=protocol,
        request_timeout=PATIENCE_MS,
        advanced_config=AdvancedGlideClientConfiguration(connection_timeout=PATIENCE_MS),
    )
    return await GlideClient.create(settings)


# GLIDE itself subscribes only over RESP3.
@pytest.mark.parametrize("sender_protocol", [ProtocolVersion.RESP2, ProtocolVersion.RESP3])
async def test_channels_patterns_and_keys(nodes, sender_protocol, channel):
    sender = await connect(nodes[0], sender_protocol)
    listener = await connect(nodes[1], ProtocolVersion.RESP3)
    try:
        await listener.subscribe({channel})
        await listener.psubscribe({f"{channel}.*"})
        await sender.set(channel, "stored")
        await sender.publish("one", channel)
        await sender.publish("two", f"{channel}.a")

        heard = [await listener.get_pubsub_message() for _ in range(2)]
        assert [(message.message, message.pattern) for message in heard] == [
            (b"one", None),
            (b"two", f"{channel}.*".encode()),
        ]
        assert await listener.get(channel) == b"stored"
    finally:
        await sender.close()
        await listener.close()
