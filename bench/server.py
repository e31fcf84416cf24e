"""A server that costs almost nothing, so that a benchmark measures the client.

Over HTTP it prints its port. It answers with an event stream on the path /events, as an old HTTP+SSE server on /old,
and with JSON on any other path.
"""

import os
import re
import sys

from results import Answers

LENGTH = re.compile(rb"content-length:\s*(\d+)", re.IGNORECASE)
OK = b"HTTP/1.1 200 OK\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nServer: bench\r\n"
STREAM = OK + b"Content-Type: text/event-stream\r\nCache-Control: no-cache\r\nTransfer-Encoding: chunked\r\n\r\n"


def option(name):
    """argparse would take longer to import than the rest of this server."""
    return sys.argv[sys.argv.index(name) + 1] if name in sys.argv else None


def write_all(write, pieces):
    """Small pieces in one write, and a large one without copying it."""
    for data in [b"".join(pieces)] if max(map(len, pieces), default=0) < 1 << 20 else pieces:
        write(data)


def serve_stdio():
    rest = bytearray()
    with open(1, "wb", buffering=0) as output:
        while chunk := os.read(0, 65536):
            rest += chunk
            if b"\n" in chunk:
                *lines, last = bytes(rest).split(b"\n")
                rest = bytearray(last)
                messages = [message for line in lines for message in answers.to(line)]
                write_all(output.write, [piece for message in messages for piece in (*message, b"\n")])


def chunked(pieces):
    return [b"%x\r\n" % sum(map(len, pieces)), *pieces, b"\r\n"]


def events(messages):
    return chunked([piece for message in messages for piece in (b"event: message\ndata: ", *message, b"\n\n")])


class HttpServer:
    def __init__(self):
        self._old_stream = None

    def run(self):
        import selectors
        import socket
        import ssl

        tls = None
        if option("--tls"):
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(option("--tls"))
        selector, listener = selectors.DefaultSelector(), socket.create_server(("127.0.0.1", 0), backlog=1024)
        selector.register(listener, selectors.EVENT_READ)
        print(listener.getsockname()[1], flush=True)
        while True:
            for key, _ in selector.select():
                if key.fileobj is listener:
                    connection, _ = listener.accept()
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connection = tls.wrap_socket(connection, server_side=True) if tls else connection
                    selector.register(connection, selectors.EVENT_READ, bytearray())
                elif not self._serve_some(key.fileobj, key.data):
                    selector.unregister(key.fileobj)
                    key.fileobj.close()

    def _serve_some(self, connection, buffer):
        try:
            chunk = connection.recv(65536)
            buffer += chunk
            end = buffer.find(b"\r\n\r\n") + 4
            length = LENGTH.search(buffer, 0, end)
            if end > 3 and len(buffer) - end >= int(length[1] if length else 0):
                messages = answers.to(bytes(buffer[end:]))
                write_all(connection.sendall, self._response(connection, bytes(buffer[:20]), messages))
                buffer.clear()
        except OSError:
            return False
        return bool(chunk)

    def _response(self, connection, start, messages):
        if start.startswith(b"GET /old"):
            self._old_stream = connection
            return [STREAM, *chunked([b"event: endpoint\ndata: /messages\n\n"])]
        if start.startswith(b"POST /old") or not start.startswith(b"POST"):
            return [b"HTTP/1.1 405 Method Not Allowed\r\nContent-Length: 0\r\n\r\n"]
        if start.startswith(b"POST /messages") or not messages:
            if messages:
                write_all(self._old_stream.sendall, events(messages))
            return [b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"]
        if start.startswith(b"POST /events") or len(messages) > 1:
            return [STREAM, *events(messages), b"0\r\n\r\n"]
        head = OK + b"Content-Type: application/json\r\n%bContent-Length: %d\r\n\r\n"
        session = b"Mcp-Session-Id: the-only-session\r\n" if "--legacy" in sys.argv else b""
        return [head % (session, sum(map(len, messages[0]))), *messages[0]]


answers = Answers(int(option("--tools") or 3), "--legacy" in sys.argv, "--announces" in sys.argv)
serve_stdio() if sys.argv[1] == "stdio" else HttpServer().run()
