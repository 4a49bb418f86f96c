"""Clients that talk through Redis, belfry or both."""

import threading

from conftest import wait_until


class Listener:
    """Collects the messages of one subscription, as (channel, payload)."""

    def __init__(self, client, verb, *names):
        self.messages = []
        self.connection = client.connection_pool.make_connection()
        self.connection.send_command(verb, *names)
        for _ in names:
            self.connection.read_response()
        self.thread = threading.Thread(target=self._collect, daemon=True)
        self.thread.start()

    def _collect(self):
        # Ends when the test stops the server.
        try:
            while (frame := self.connection.read_response())[0] != b"pong":
                self.messages.append(tuple(frame[-2:]))
        except Exception as error:
            self.error = error

    def payloads(self):
        return [payload for _, payload in self.messages]

    def wait_for(self, payload):
        wait_until(payload, lambda: payload in self.payloads())
        return self.payloads()

    def leave(self):
        self.connection.send_command("PING")
        self.thread.join()
        self.connection.disconnect()


class Talker:
    """Publishes numbered lines in a room, through whichever client it has at the time."""

    def __init__(self, name, client):
        self.name, self.client, self.said = name, client, 0
        self.done = threading.Event()
        self.thread = threading.Thread(target=self._talk, daemon=True)
        self.thread.start()

    def _talk(self):
        while not self.done.wait(0.002):
            self.client.publish("room:1", b"%s %d" % (self.name, self.said))
            self.said += 1

    def stop(self):
        self.done.set()
        self.thread.join()


def settle(clients, listeners, channel, verb="PUBLISH"):
    """Returns when all that the clients have published has arrived, and so would have any echo."""
    for turn, client in enumerate([*clients, *clients]):
        marker = b"settled %d" % turn
        client.execute_command(verb, channel, marker)
        for listener in listeners:
            listener.wait_for(marker)
    return [[p for p in each.payloads() if not p.startswith(b"settled")] for each in listeners]
