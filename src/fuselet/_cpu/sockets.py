"""A job without MPI: each rank keeps one TCP connection to rank 0.

Rank 0 takes part in every call, so it notices any rank that leaves, and the others then notice it.
A message is one line of JSON. Ranks connect in the background, so none waits until it needs to.
"""

from __future__ import annotations

import atexit
import json
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from fuselet._core.job import Call
from fuselet._core.source import located
from fuselet._cpu.linked import LEFT, LinkedJob, Note

_HELLO, _NAME, _CALL = "fuselet", "name", "call"  # Kinds of message besides the notes.
_LONGEST_LINE = 2048  # It holds the longest name of a file, with every character escaped.
_RETRY_SECONDS, _IDLE_SECONDS = 0.1, 60
_FAREWELL_SECONDS = 10.0  # How long an exiting rank waits for a connection to report its exit.


def _parse(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise ValueError(located(f'rank 0\'s address must be "host:port", not {address!r}.'))
    return host.strip("[]"), int(port)


def _server(host: str, port: int) -> socket.socket:
    """A socket on the first of the host's addresses that this machine has."""
    *earlier, last = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    for family, *_, place in earlier:
        with suppress(OSError):
            return socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
    return socket.create_server(last[-1], family=last[0], backlog=socket.SOMAXCONN)


def _messages(link: socket.socket) -> Iterator[tuple[Any, int, Any]]:
    """A kind, a sender and a value, until the link ends or carries something else."""
    with suppress(OSError, TypeError, ValueError), link, link.makefile("rb") as lines:
        while True:
            kind, sender, value = json.loads(lines.readline(_LONGEST_LINE))
            yield kind, int(sender), value


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, name="fuselet-link", daemon=True).start()


class SocketJob(LinkedJob):
    def __init__(self, rank: int, size: int, timeout: float, address: str) -> None:
        super().__init__(rank, size, timeout)
        self._links: dict[int, socket.socket] = {}
        self._linked = threading.Event()  # Whether every neighbour has connected.
        self._notes: SimpleQueue[Note] = SimpleQueue()
        self._names: SimpleQueue[str] = SimpleQueue()
        self._calls: list[SimpleQueue[Call]] = [SimpleQueue() for _ in range(size)]
        if rank:
            self._neighbours = {0}
            _in_background(self._connect, _parse(address))
        else:
            try:
                _in_background(self._accept, _server(*_parse(address)))
            except OSError as error:
                advice = "Give initialize a coordinator_address with a free port on this machine."
                problem = f"rank 0 cannot listen at {address} ({error})."
                raise RuntimeError(located(f"{problem} {advice}")) from None
        atexit.register(self._leave)

    def _accept(self, server: socket.socket) -> None:
        server.settimeout(None)
        while True:
            _in_background(self._serve, server.accept()[0])

    def _connect(self, place: tuple[str, int]) -> None:
        while not self._linked.is_set():
            with suppress(OSError):
                self._serve(socket.create_connection(place))
            time.sleep(_RETRY_SECONDS)

    def _serve(self, link: socket.socket) -> None:
        """Greet the other end, and if it is a neighbour, take its messages until it is gone."""
        link.settimeout(None)
        # The link may idle for days. If a firewall dropped it, the peer would seem to have exited.
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, _IDLE_SECONDS)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._send(link, _HELLO, self.size)
        messages = _messages(link)
        kind, peer, size = next(messages, (None, -1, None))
        is_neighbour = (kind, size) == (_HELLO, self.size) and peer in self._neighbours
        if not is_neighbour or self._links.setdefault(peer, link) is not link:
            return
        if len(self._links) == len(self._neighbours):
            self._linked.set()
        for kind, _, value in messages:
            if kind == _NAME:
                self._names.put(value)
            elif kind == _CALL:
                self._calls[peer].put(value)
            else:
                self._notes.put((kind, peer, value))
        self._notes.put((LEFT, peer, -1))  # This counts only if the peer sent no LEFT itself.

    def _send(self, link: socket.socket, kind: object, value: object) -> None:
        with suppress(OSError):  # Whoever reads the link will see that it has ended.
            link.sendall(f"{json.dumps([kind, self.rank, value])}\n".encode())

    def share(self, name: bytes) -> bytes:
        if self.rank:
            return bytes.fromhex(self._names.get())
        self._linked.wait()
        for link in self._links.values():
            self._send(link, _NAME, name.hex())
        return name

    def _collect(self, call: Call) -> Sequence[Call]:
        if not self.rank:
            return [call, *(queue.get() for queue in self._calls[1:])]
        self._linked.wait()
        self._send(self._links[0], _CALL, call)
        return ()

    def _tell(self, kind: int, ranks: Iterable[int]) -> None:
        for link in filter(None, map(self._links.get, ranks)):
            self._send(link, kind, self.started)

    def _arrivals(self) -> Iterator[Note]:
        while not self._notes.empty():
            yield self._notes.get()

    def _leave(self) -> None:
        self._linked.wait(_FAREWELL_SECONDS)
        self._tell(LEFT, self._neighbours)
