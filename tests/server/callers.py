"""Starts served.py, and talks to it with no MCP library."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import pytest

from tests.support import LEGACY, STATELESS, eventually, free_port
from tests.support.processes import ROOT

PREFIX = "io.modelcontextprotocol/"
META = {f"{PREFIX}protocolVersion": STATELESS, f"{PREFIX}clientCapabilities": {}}
RUN = ["-W", "error", "-m", "tests.server.served"]
PATIENCE = 30
NOT_JSON_RPC = [
    {"id": 1, "method": "ping"},
    {"jsonrpc": "1.0", "id": 1, "method": "ping"},
    {"jsonrpc": 2.0, "id": 1, "method": "ping"},
    {"jsonrpc": "2.0", "id": None, "method": "ping"},
    {"jsonrpc": "2.0", "id": True, "method": "ping"},
    {"jsonrpc": "2.0", "id": [1], "method": "ping"},
    {"jsonrpc": "2.0", "id": 1, "method": 5},
    {"jsonrpc": "2.0", "id": 1, "method": "ping", "params": "text"},
    {"jsonrpc": "2.0", "id": 1},
    {"method": "notifications/initialized"},
    {"id": 1, "result": {}},
    [{"jsonrpc": "2.0", "id": 1, "method": "ping"}],
    [],
    {},
    "ping",
    5,
    None,
]
NOT_JSON = [b"{", b'"\xff"', b"[NaN]", b"[" * 300 + b"]" * 300, b'{"a":' * 100_000]


def request(method, id=1, *, meta=META, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params | {"_meta": meta}}


def call(tool, id=1, *, legacy=False, progress=False, **arguments):
    meta = ({} if legacy else META) | ({"progressToken": id} if progress else {})
    return request("tools/call", id, meta=meta, name=tool, arguments=arguments)


def listen(*uris, id=1):
    return request("subscriptions/listen", id, notifications={"resourceSubscriptions": uris})


def initialize(version=LEGACY):
    info = {"name": "test", "version": "1"}
    return request("initialize", 0, meta={}, protocolVersion=version, capabilities={"roots": {}}, clientInfo=info)


def text_of(response):
    return response["result"]["content"][0]["text"]


def encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


class Process:
    def __init__(self, stack, folder, arguments, *, limits=None, options=None, env=None, **streams):
        self.stack, self._notes, self._log = stack, folder / "notes", folder / "log"
        self._notes.touch()
        given = {"NOTES": str(self._notes), "LIMITS": json.dumps(limits or {}), "OPTIONS": json.dumps(options or {})}
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTHON")}
        with self._log.open("wb") as log:
            self.popen = subprocess.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=ROOT,
                env=inherited | given | (env or {}),
                start_new_session=True,
                **{"stdout": log, "stderr": log} | streams,
            )
        stack.callback(self._end)

    def _end(self):
        with suppress(BrokenPipeError), self.popen:
            if self.popen.poll() is None:
                os.killpg(self.popen.pid, signal.SIGKILL)  # with granian's worker
        print(self.log)

    @property
    def log(self):
        return self._log.read_text()

    @property
    def notes(self):
        return self._notes.read_text().splitlines()

    def note(self, text):
        with self._notes.open("a") as notes:
            print(text, file=notes)

    def wait_for(self, note):
        eventually(lambda: note in self.notes, PATIENCE)

    def exit_code(self):
        return self.popen.wait(PATIENCE)


class StdioServer(Process):
    def __init__(self, stack, folder, **settings):
        super().__init__(stack, folder, RUN, **{"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | settings)

    def send(self, *messages):
        self.popen.stdin.write(b"".join(encoded(each) + b"\n" for each in messages))
        self.popen.stdin.flush()

    def read(self):
        return json.loads(self.popen.stdout.readline())

    def ask(self, message):
        self.send(message)
        return self.read()

    def rest(self):
        return [json.loads(line) for line in self.popen.stdout]


class Exchange:
    """One request on a connection of its own. The response is read when it is asked for."""

    def __init__(self, connection):
        self.connection, self._response, self.last_id = connection, None, None

    @property
    def response(self):
        self._response = self._response or self.connection.getresponse()
        return self._response

    @property
    def status(self):
        return self.response.status

    def json(self):
        assert self.response.headers["content-type"] == "application/json"
        return json.loads(self.response.read())

    def refusal(self):
        return self.status, self.json()["error"]["code"]

    def event(self):
        """The fields of the next one, with a comment under "". None at the end."""
        assert self.response.headers["content-type"] == "text/event-stream"
        fields = {}
        while line := self.response.readline().decode().rstrip("\n"):
            name, _, value = line.partition(":")
            fields[name] = value.strip()
        self.last_id = fields.get("id", self.last_id)
        return fields or None

    def messages(self):
        while event := self.event():
            if event.get("data"):
                yield json.loads(event["data"])

    def next(self):
        return next(self.messages())

    def answer(self):
        """Whether it is streamed or not."""
        is_streamed = self.response.headers["content-type"] == "text/event-stream"
        return list(self.messages())[-1] if is_streamed else self.json()

    def hang_up(self):
        if self._response:
            self._response.close()
        self.connection.close()


class HttpServer(Process):
    def __init__(self, stack, folder, command=(*RUN, "PORT"), path="/mcp", port=None, **settings):
        self.port, self.path = port or free_port(), path
        super().__init__(stack, folder, [self.port if each == "PORT" else each for each in command], **settings)
        eventually(self._is_listening, PATIENCE)

    def _is_listening(self):
        assert self.popen.poll() is None, self.log
        with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def socket(self):
        return self.stack.enter_context(socket.create_connection(("127.0.0.1", self.port), PATIENCE))

    def http(self, method, body=None, headers=None, *, path=None, source=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, PATIENCE, source and (source, 0))
        self.stack.callback((exchange := Exchange(connection)).hang_up)
        headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"} | (
            headers or {}
        )
        connection.request(method, path or self.path, body, {key: each for key, each in headers.items() if each})
        return exchange

    def post(self, message, headers=None, **options):
        """With the headers that a stateless request needs."""
        name = message["params"].get("name")
        mirrors = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": message["method"], "Mcp-Name": name}
        return self.http("POST", encoded(message), mirrors | (headers or {}), **options)

    def call(self, tool, **arguments):
        return self.post(call(tool, **arguments)).answer()["result"]

    def is_well(self, **options):
        return text_of(self.post(call("echo", text="well"), **options).answer()) == "well"


class Session:
    def __init__(self, server, version=LEGACY, key=None):
        self._server = server
        opening = server.http("POST", encoded(initialize(version)), {"Key": key})
        assert opening.answer()["result"]["protocolVersion"] == version
        self.headers = {"Mcp-Session-Id": opening.response.headers["mcp-session-id"], "MCP-Protocol-Version": version}
        self.headers["Key"] = key

    def post(self, message):
        return self._server.http("POST", encoded(message), self.headers)

    def call(self, tool, id=1, **arguments):
        return self.post(call(tool, id, legacy=True, **arguments))

    def ping(self):
        return self.post(request("ping", "ping", meta={})).status

    def subscribe(self, uri):
        assert self.post(request("resources/subscribe", meta={}, uri=uri)).answer()["result"] == {}

    def get(self, last_id=None):
        return self._server.http("GET", None, self.headers | {"Last-Event-ID": last_id})

    def delete(self):
        return self._server.http("DELETE", None, self.headers).status


@contextmanager
def starter(kind, folders):
    with ExitStack() as stack:
        yield lambda *arguments, **settings: kind(stack, folders.mktemp("served"), *arguments, **settings)


@pytest.fixture(name="start")
def start_fixture(request, tmp_path_factory):
    """Starts the module's kind of server."""
    with starter(getattr(request.module, "KIND", HttpServer), tmp_path_factory) as start:
        yield start


@pytest.fixture(name="server", scope="module")
def server_fixture(tmp_path_factory):
    """One with the default settings, shared by a module."""
    with starter(HttpServer, tmp_path_factory) as start:
        yield (server := start())
        assert "Traceback" not in server.log
