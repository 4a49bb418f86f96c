"""A gRPC subscriber on one node hears a redis-py publisher on another.

Start `belfry dev`, then from the top of the repository:

    pip install grpcio grpcio-tools redis
    mkdir -p target/python
    python -m grpc_tools.protoc -I proto --python_out=target/python \\
        --grpc_python_out=target/python proto/belfry/v1/pubsub.proto
    PYTHONPATH=target/python python crates/client/examples/bridge.py
"""

import sys

import grpc
import redis
from belfry.v1 import pubsub_pb2, pubsub_pb2_grpc


def main(grpc_address: str = "127.0.0.1:7379", redis_url: str = "redis://127.0.0.1:6380") -> None:
    with grpc.insecure_channel(grpc_address) as connection:
        pubsub = pubsub_pb2_grpc.PubSubStub(connection)
        responses = pubsub.Subscribe(pubsub_pb2.SubscribeRequest(channels=[b"news"]))
        next(responses)  # The confirmation: every publish from here on arrives.

        with redis.Redis.from_url(redis_url) as publisher:
            for text in ("hello from redis-py", "goodbye"):
                publisher.publish("news", text)

        for response in responses:
            if response.HasField("notice"):
                print(response.notice.detail, file=sys.stderr)
            for message in response.messages:
                print(f"{message.channel.decode()}: {message.payload.decode()}")
                if message.payload == b"goodbye":
                    return


if __name__ == "__main__":
    main(*sys.argv[1:])
