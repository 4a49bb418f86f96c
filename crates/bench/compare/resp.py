"""Just enough of a Redis client to set up and inspect servers."""

import socket
from collections.abc import Iterable, Sequence
from typing import Any, Self

from processes import HOST, Failure


class Refused(Failure):
    """An error reply."""


class Resp:
    def __init__(self, port: int, timeout: float = 30) -> None:
        self.socket = socket.create_connection((HOST, port), timeout)
        self.input = self.socket.makefile("rb")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.input.close()
        self.socket.close()

    def call(self, *words: object) -> Any:
        return self.pipeline([words])[0]

    def pipeline(self, commands: Sequence[Sequence[object]]) -> list[Any]:
        self.socket.sendall(encode(commands))
        return [self.read() for _ in commands]

    def read(self) -> Any:
        line = self.input.readline().decode()
        kind, text = line[:1], line[1:-2]
        match kind:
            case "+":
                return text
            case ":":
                return int(text)
            case "$":
                return None if text == "-1" else self.input.read(int(text) + 2)[:-2].decode()
            case "*":
                return [self.read() for _ in range(int(text))]
            case "-":
                raise Refused(text)
        raise Failure(f"unexpected reply {line!r}" if line else "the server closed the connection")


def encode(commands: Iterable[Sequence[object]]) -> bytes:
    """The words must be ASCII."""
    return "".join(
        f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in map(str, words))
        for words in commands
    ).encode()


def ask(port: int, *words: object) -> Any:
    with Resp(port) as connection:
        return connection.call(*words)
