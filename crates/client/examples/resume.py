"""Prints a channel's messages through the loss of any node, with stock grpcio.

Generate the stubs as bridge.py says, start `belfry dev`, and run:

    PYTHONPATH=target/python python crates/client/examples/resume.py \\
        127.0.0.1:7379 127.0.0.1:7380 127.0.0.1:7381
"""

import itertools
import sys
import time

import grpc
from belfry.v1 import pubsub_pb2, pubsub_pb2_grpc


def main(*addresses: str) -> None:
    request = pubsub_pb2.SubscribeRequest(channels=[b"news"], resumable=True)
    for address in itertools.cycle(addresses):
        try:
            with grpc.insecure_channel(address) as connection:
                for response in pubsub_pb2_grpc.PubSubStub(connection).Subscribe(request):
                    if response.HasField("confirmation"):
                        print(f"on {address}", flush=True)
                    if response.notice.kind == pubsub_pb2.NOTICE_KIND_GAP:
                        print("some messages were missed", flush=True)
                    for message in response.messages:
                        print(message.payload.decode(), flush=True)
                    request.cursor = response.cursor or request.cursor
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAVAILABLE:
                raise
            time.sleep(0.1)


if __name__ == "__main__":
    main(*sys.argv[1:])
