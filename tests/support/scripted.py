"""A server that does what the test says, down to the byte, over stdio or HTTP.

It shares no code with mcpdial. Left alone it is a correct little server whose tool `echo` returns "ok".
"""

import http.client
import itertools
import json
import select
import socket
import threading
from collections import defaultdict, deque
from contextlib import suppress

from . import STATELESS, eventually
from .sockets import Listener, StdioListener, cut

CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def tool(name, **members):
    return {"name": name, "inputSchema": {"type": "object"}, **members}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def _encoded(frame):
    return frame if isinstance(frame, bytes) else json.dumps(frame).encode()


class Request:
    """One message or HTTP request, and the ways to answer it. `method` is also "GET", "DELETE" or "response"."""

    def __init__(self, script, connection, lock, body, verb=None, path=None, headers=None):
        self._script, self._connection, self._lock = script, connection, lock
        self.body, self.path, self.headers = body, path, headers
        self.message = json.loads(body) if body.strip() else {}
        self.method = verb if verb not in (None, "POST") else self.message.get("method", "response")
        self.id = self.message.get("id")
        self.params = self.message.get("params", {})
        self.meta = self.params.get("_meta", {})
        self.response_headers = {}
        self.finished = threading.Event()
        self._is_streaming = False

    def result(self, result):
        self.answer({"jsonrpc": "2.0", "id": self.id, "result": result})

    def error(self, code, message="refused", data=None, status=200):
        error = {"code": code, "message": message} | ({} if data is None else {"data": data})
        self.answer({"jsonrpc": "2.0", "id": self.id, "error": error}, status)

    def answer(self, frame, status=200):
        """The last frame, as JSON or as raw bytes: a line, a body, or an event if the stream has begun."""
        if self.headers is None or self._is_streaming or (self._script.transport == "sse" and status == 200):
            self.emit(frame)
            self.end()
        else:
            self.http(status, _encoded(frame))

    def emit(self, frame):
        """A line, or an event on this request's stream."""
        if self.headers is None:
            self.write(_encoded(frame) + b"\n")
        else:
            self.stream(b"data: " + _encoded(frame) + b"\n\n")

    def http(self, status, body=b"", headers=None):
        self.head(status, {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}, body)
        self.finished.set()

    def head(self, status, headers, body=b""):
        fields = {name: value for name, value in (self.response_headers | headers).items() if value is not None}
        lines = [f"HTTP/1.1 {status} {http.client.responses[status]}", *(f"{k}: {v}" for k, v in fields.items())]
        self.write("\r\n".join([*lines, "", ""]).encode() + body)

    def stream(self, data=b""):
        """Raw bytes of an event stream, which this starts if need be."""
        if not self._is_streaming:
            self._is_streaming = True
            self.head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        if data:
            self.write(b"%x\r\n%b\r\n" % (len(data), data))

    def end(self):
        if self._is_streaming:
            self.write(b"0\r\n\r\n")
        self.finished.set()

    def write(self, data):
        """Raw bytes. Raises OSError once the client has gone."""
        with self._lock:
            self._connection.sendall(data)

    def cut(self):
        """Drop the connection. On stdio the process then exits with status 3."""
        cut(self._connection)
        self.finished.set()

    def is_disconnected(self):
        with suppress(OSError, ValueError):
            readable, _, _ = select.select([self._connection], [], [], 0)
            return bool(readable) and not self._connection.recv(1, socket.MSG_PEEK)
        return True


class Scripted:
    """`transport` is "stdio", "json" or "sse"; the last two are HTTP, and say how it answers by default.

    A handler gets a Request. It returns a result, or answers by itself, or does neither to stay silent.
    """

    def __init__(self, transport, version=STATELESS):
        self.transport, self.version = transport, version
        self.is_stateless, self.is_http = version == STATELESS, transport != "stdio"
        self.capabilities = dict(CAPABILITIES)
        self.tools = [tool("echo")]
        self.requests = []
        self.sessions = set()
        self._session_ids = itertools.count(1)
        self._handlers, self._once = {}, defaultdict(deque)
        self._shared_stream = None
        self.listener = Listener(self._serve_http) if self.is_http else StdioListener(self._serve_lines)
        self.target = f"http://127.0.0.1:{self.listener.port}/mcp" if self.is_http else self.listener.target

    def on(self, method, handler):
        """Answer a method with a handler, or with a fixed result."""
        self._handlers[method] = handler

    def once(self, method, *handlers):
        """As `on`, for the next requests only, one each."""
        self._once[method] += handlers

    def seen(self, method):
        return [request for request in self.requests if request.method == method]

    def wait_for(self, method, count=1):
        """The last of so many requests, once it has come."""
        return eventually(lambda: self.seen(method)[count - 1 :])[0]

    @property
    def methods(self):
        return [request.method for request in self.requests if request.method not in ("GET", "DELETE")]

    def push(self, frame):
        """Send on stdout, or on a legacy session's GET stream."""
        eventually(lambda: self._shared_stream).emit(frame)

    def close(self):
        self.listener.close()

    def reopen(self):
        """Come back on the same port, with no sessions."""
        self.sessions.clear()
        self.listener = Listener(self._serve_http, self.listener.port)

    def _serve_lines(self, connection, reader):
        lock = threading.Lock()
        for line in reader:
            self._shared_stream = request = Request(self, connection, lock, line)
            self.requests.append(request)
            threading.Thread(target=self._handle, args=(request, self._handler(request)), daemon=True).start()

    def _serve_http(self, connection, reader):
        while start := reader.readline():
            verb, path, _ = start.decode().split()
            headers = http.client.parse_headers(reader)
            body = reader.read(int(headers.get("Content-Length", 0)))
            request = Request(self, connection, threading.Lock(), body, verb, path, headers)
            self.requests.append(request)
            if "Mcp-Session-Id" in headers and headers["Mcp-Session-Id"] not in self.sessions:
                request.http(404, b"no such session")
                continue
            self._handle(request, self._handler(request))
            while not request.finished.wait(0.01):
                if request.is_disconnected():
                    return

    def _handler(self, request):
        once = self._once[request.method]
        return once.popleft() if once else self._handlers.get(request.method, self.default)

    def _handle(self, request, handler):
        with suppress(OSError):
            result = handler(request) if callable(handler) else handler
            if isinstance(result, dict):
                request.result(result)

    def default(self, request):
        identity = {"name": "scripted", "version": "1"}
        match request.method:
            case "server/discover" if self.is_stateless:
                meta = {"io.modelcontextprotocol/serverInfo": identity}
                return {"supportedVersions": [self.version], "capabilities": self.capabilities, "_meta": meta}
            case "initialize" if self.is_stateless:
                request.error(-32022, data={"supported": [self.version], "requested": "?"}, status=400)
            case "initialize":
                self.sessions.add(session := f"session-number-{next(self._session_ids)}")
                request.response_headers["Mcp-Session-Id"] = session
                return {"protocolVersion": self.version, "capabilities": self.capabilities, "serverInfo": identity}
            case "GET":
                request.stream()
                self._shared_stream = request
            case "subscriptions/listen":
                tag = {"io.modelcontextprotocol/subscriptionId": request.id}
                agreed = request.params["notifications"]
                request.emit(notification("notifications/subscriptions/acknowledged", notifications=agreed, _meta=tag))
            case "tools/list":
                return {"tools": self.tools}
            case "tools/call":
                return text("ok")
            case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" | "tasks/cancel":
                return {}
            case _ if request.id is not None and request.method != "response":
                request.error(-32601, "Method not found")
            case _ if self.is_http:
                request.http(202)
        return None
