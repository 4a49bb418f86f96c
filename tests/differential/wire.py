"""A RESP client that keeps every distinction that the protocol makes."""

import socket


class Connection:
    def __init__(self, address, protocol=2):
        if isinstance(address, str):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(address)
        else:
            self.socket = socket.create_connection(address)
        self.socket.settimeout(60)
        self.input = self.socket.makefile("rb")
        # The commands of the open transaction, for whoever keeps track.
        self.queued = []
        self.hello = self.call("HELLO", protocol)

    def close(self):
        self.input.close()
        self.socket.close()

    def send(self, commands, inline=False):
        parts = []
        for command in commands:
            words = [word if isinstance(word, bytes) else str(word).encode() for word in command]
            if inline and all(word.isalnum() for word in words):
                parts.append(b" ".join(words) + b"\r\n")
                continue
            parts.append(b"*%d\r\n" % len(words))
            parts += [b"$%d\r\n%s\r\n" % (len(word), word) for word in words]
        self.socket.sendall(b"".join(parts))

    def read(self):
        """A frame, as its type and its content."""
        line = self.input.readline()
        assert line, "the server closed the connection"
        kind, text = chr(line[0]), line[1:-2]
        if kind == ":":
            return kind, int(text)
        if kind in "+-_,#(" or text == b"-1":
            return kind, text
        if kind in "$=":
            return kind, self.input.read(int(text) + 2)[:-2]
        return kind, [self.read() for _ in range(int(text) * (2 if kind == "%" else 1))]

    def reply(self):
        """The pushes that come before the next reply, and that reply."""
        pushes = []
        while (frame := self.read())[0] == ">":
            pushes.append(frame)
        return pushes, frame

    def pipeline(self, commands):
        self.send(commands)
        return [self.read() for _ in commands]

    def call(self, *command):
        return self.pipeline([command])[0]
