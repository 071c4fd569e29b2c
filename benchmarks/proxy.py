"""A proxy on loopback in front of a benchmark's own PostgreSQL server, which counts bytes and can add a delay."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import quote

import psycopg


@dataclass
class Proxy:
    """Each message to the server waits for `delay` seconds, which so adds to a round trip. Bandwidth is not limited."""

    url: str = ""
    delay: float = 0.0
    round_trips: int = 0
    received_bytes: int = 0


def _connect(host: str, port: int) -> socket.socket:
    if not host.startswith("/"):
        return socket.create_connection((host, port))
    server = socket.socket(socket.AF_UNIX)
    server.connect(f"{host}/.s.PGSQL.{port}")
    return server


@contextmanager
def proxy_to(url: str) -> Iterator[Proxy]:
    with psycopg.connect(url) as connection:
        info = connection.info
        host, port, database, login = info.host, info.port, info.dbname, f"{quote(info.user)}:{quote(info.password)}"
    proxy = Proxy()

    def send_answers(server: socket.socket, client: socket.socket) -> None:
        with suppress(OSError):
            while data := server.recv(2**20):
                proxy.received_bytes += len(data)
                client.sendall(data)

    class Handler(BaseRequestHandler):
        def handle(self) -> None:
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with _connect(host, port) as server, suppress(OSError):
                threading.Thread(target=send_answers, args=(server, self.request), daemon=True).start()
                while data := self.request.recv(2**20):
                    proxy.round_trips += 1
                    time.sleep(proxy.delay)
                    server.sendall(data)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as listener:
        listener.daemon_threads = True
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        proxy.url = f"postgresql://{login}@127.0.0.1:{listener.server_address[1]}/{database}"
        try:
            yield proxy
        finally:
            listener.shutdown()
