"""A TCP proxy on loopback that fails in the ways that a network does."""

import contextlib
import socket
import threading
from dataclasses import dataclass
from pathlib import Path

from hostfit.sandbox.process import free_port, release_port


@dataclass(eq=False)
class _Link:
    ends: tuple[socket.socket, socket.socket]
    silent: bool


class Proxy:
    kubeconfig: Path  # set by Cluster.proxy

    def __init__(self, target_port: int) -> None:
        self.port = free_port()
        self.target_port = target_port
        self.connections = 0  # accepted so far
        self._links: set[_Link] = set()
        self._silent = False
        self._flowing = threading.Event()
        self._listening = threading.Event()
        self.resume()

    def cut(self) -> None:
        """Close the open connections. New ones work."""
        for link in list(self._links):
            _hang_up(link)

    def silence(self) -> None:
        """Drop all bytes and close nothing. Connections that went silent stay so after `resume`."""
        self._silent = True
        for link in list(self._links):
            link.silent = True

    def stall(self) -> None:
        """Keep all bytes back, and deliver them on `resume`."""
        self._flowing.clear()

    def refuse(self) -> None:
        """Close the open connections and refuse new ones."""
        if self._listening.is_set():
            self._listening.clear()
            self._acceptor.join()
        self.cut()

    def resume(self) -> None:
        self._silent = False
        self._flowing.set()
        if not self._listening.is_set():
            listener = socket.create_server(("127.0.0.1", self.port))
            self._listening.set()
            self._acceptor = threading.Thread(target=self._accept, args=[listener], daemon=True)
            self._acceptor.start()

    def close(self) -> None:
        self.refuse()
        self._flowing.set()
        release_port(self.port)

    def _accept(self, listener: socket.socket) -> None:
        listener.settimeout(0.05)
        with listener:
            while self._listening.is_set():
                try:
                    near, _ = listener.accept()
                except OSError:
                    continue
                self.connections += 1
                try:
                    far = socket.create_connection(("127.0.0.1", self.target_port))
                except OSError:
                    near.close()
                    continue
                link = _Link((near, far), self._silent)
                self._links.add(link)
                threading.Thread(target=self._serve, args=[link], daemon=True).start()

    def _serve(self, link: _Link) -> None:
        near, far = link.ends
        with near, far:
            back = threading.Thread(target=self._pump, args=[link, far, near], daemon=True)
            back.start()
            self._pump(link, near, far)
            back.join()
            self._links.discard(link)

    def _pump(self, link: _Link, source: socket.socket, sink: socket.socket) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self._flowing.wait()
                if not link.silent:
                    sink.sendall(data)
        # A silent network loses the server's goodbye too.
        if not link.silent or source is link.ends[0]:
            _hang_up(link)


def _hang_up(link: _Link) -> None:
    for end in link.ends:
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
