"""A publisher and a subscriber for each run of a node, which record what they send and get."""

import collections
import threading
import time

import redis
from conftest import PATIENCE, wait_until

CHANNEL, SHARD_CHANNEL = "plain", "shard"
PAUSE = 0.01


def connect(node):
    # Retries would hide a broken connection, and could publish twice.
    options = {"retry": None, "decode_responses": True, "socket_timeout": PATIENCE}
    return redis.Redis(node.host, node.resp_port, protocol=2, **options)


class Worker(threading.Thread):
    """Calls `step` until its connection fails, as it does when its node stops."""

    failure = None

    def __init__(self):
        super().__init__(daemon=True)
        self.start()

    def run(self):
        try:
            while True:
                self.step()
        except Exception as failure:
            self.failure = failure

    def check(self):
        assert self.failure is None, f"{self.name}: {self.failure!r}"


class Publisher(Worker):
    """Sends two numbered streams: one over the bus in every form, and one with writes."""

    def __init__(self, node, label):
        self.client = connect(node)
        self.bus, self.log = f"{label}-bus", f"{label}-log"
        self.sent = {self.bus: 0, self.log: 0}
        self.answered = self.sent.copy()
        super().__init__()

    def payload(self, stream):
        self.sent[stream] += 1
        return f"{stream} {self.sent[stream]}"

    def step(self):
        pipeline = self.client.pipeline(transaction=False)
        for _ in range(3):
            pipeline.publish(CHANNEL, self.payload(self.bus))
            pipeline.spublish(SHARD_CHANNEL, self.payload(self.bus))
        pipeline.execute()
        transaction = self.client.pipeline()
        transaction.publish(CHANNEL, self.payload(self.bus))
        transaction.spublish(SHARD_CHANNEL, self.payload(self.bus))
        transaction.execute()
        self.answered[self.bus] = self.sent[self.bus]

        transaction.incr(self.log)
        transaction.publish(CHANNEL, self.payload(self.log))
        count, _ = transaction.execute()
        assert count == self.sent[self.log], "a write was lost or repeated"
        self.answered[self.log] = count
        time.sleep(PAUSE)


class Subscriber(Worker):
    def __init__(self, node, publishers):
        self.subscription = connect(node).pubsub()
        self.subscription.subscribe(CHANNEL)
        self.subscription.ssubscribe(SHARD_CHANNEL)
        while self.subscription.parse_response()[0] != "ssubscribe":
            pass
        # It is owed all that comes after these. What was in flight may reach one channel only.
        self.owed_after = {name: last for each in publishers for name, last in each.sent.items()}
        self.received = collections.defaultdict(list)
        super().__init__()

    def step(self):
        _, _, payload = self.subscription.connection.read_response()
        stream, number = payload.split()
        if int(number) > self.owed_after.get(stream, 0):
            self.received[stream].append(int(number))

    def assert_has(self, stream, last):
        """Each message that it is owed, up to `last`, comes once and in order."""
        first = self.owed_after.get(stream, 0) + 1

        def has_last():
            self.check()
            return first > last or max(self.received[stream], default=0) >= last

        wait_until(f"message {last} of {stream}", has_last)
        self.assert_unbroken(stream)

    def assert_unbroken(self, stream):
        first, numbers = self.owed_after.get(stream, 0) + 1, self.received[stream].copy()
        assert numbers == list(range(first, first + len(numbers))), stream


class Traffic:
    """Keeps every running node busy."""

    def __init__(self):
        self.publishers = []
        self.clients = {}

    def join(self, node):
        subscriber = Subscriber(node, self.publishers)
        self.publishers.append(Publisher(node, f"run{len(self.publishers)}"))
        self.clients[node] = (self.publishers[-1], subscriber)

    def stop_node(self, node):
        """Stops it under its clients."""
        publisher, subscriber = self.clients.pop(node)
        node.terminate()
        for worker in publisher, subscriber:
            worker.join(PATIENCE)
            assert isinstance(worker.failure, redis.RedisError), repr(worker.failure)
        for stream in subscriber.received:
            subscriber.assert_unbroken(stream)

    def assert_complete(self):
        """Each running node publishes more, and all that any has answered reaches them all."""
        for publisher, _ in self.clients.values():
            goal = publisher.answered[publisher.log] + 5

            def has_advanced(publisher=publisher, goal=goal):
                publisher.check()
                return publisher.answered[publisher.log] >= goal

            wait_until("more publishes and writes", has_advanced)
        for node, (_, subscriber) in self.clients.items():
            for publisher in self.publishers:
                answered = publisher.answered.copy()
                for stream, last in answered.items():
                    subscriber.assert_has(stream, last)
                count = int(connect(node).get(publisher.log))
                assert answered[publisher.log] <= count <= publisher.sent[publisher.log]
