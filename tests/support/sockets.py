"""Loopback listeners that serve each connection in a thread."""

import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from mcpdial import Stdio


def cut(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class Listener:
    """Calls `serve(connection, reader)` for each connection."""

    def __init__(self, serve, port=0):
        self._serve = serve
        self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port = self._socket.getsockname()[1]
        self.connections = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.connections.append(connection)
                threading.Thread(target=self._run, args=(connection,), daemon=True).start()

    def _run(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as reader:
            self._serve(connection, reader)

    def close(self):
        cut(self._socket)
        self._socket.close()
        self._acceptor.join(5)
        for connection in self.connections:
            cut(connection)


class StdioListener(Listener):
    """Serves stdio from the test's own process. `target` starts relay.py, and `pids` are the relays so far."""

    def __init__(self, serve):
        self.pids = []

        def after_greeting(connection, reader):
            if greeting := reader.readline():
                self.pids.append(int(greeting))
                serve(connection, reader)

        super().__init__(after_greeting)
        self.target = Stdio(sys.executable, "-I", "-S", str(Path(__file__).with_name("relay.py")), str(self.port))
