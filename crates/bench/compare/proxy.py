"""A TCP proxy whose connections can be reset."""

import socket
import struct
import threading
from contextlib import suppress

from processes import HOST, free_port

RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Proxy:
    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self._target = (HOST, target_port)
        self._listener = socket.create_server((HOST, self.port))
        self._open: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self) -> int:
        """Breaks every connection, dropping what is in flight, and returns how many there were."""
        ends = self._open.copy()
        for end in ends:
            _interrupt(end)
        return len(ends) // 2

    def close(self) -> None:
        _interrupt(self._listener)
        self._listener.close()
        self.reset()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            self._open.update([client, server])
            back = threading.Thread(target=_copy, args=[server, client], daemon=True)
            back.start()
            _copy(client, server)
            back.join()
            self._open.difference_update([client, server])


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _interrupt(sink)


def _interrupt(end: socket.socket) -> None:
    """Unlike close, this wakes a thread that is waiting on the socket."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
