"""Puts the same raw load on any server or gateway, and measures that process. No MCP library takes part."""

import asyncio
import ctypes
import itertools
import math
import statistics
import time
from pathlib import Path
from typing import NamedTuple

import httptools
from msgspec import json

from tests.support import STATELESS

PATIENCE, MAX_IDLE = 60, 3
PREFIX = "io.modelcontextprotocol/"
INFO = {"name": "load", "version": "1"}
CAPABILITIES = {"elicitation": {"form": {}}, "extensions": {f"{PREFIX}tasks": {}}}
META = {f"{PREFIX}protocolVersion": STATELESS, f"{PREFIX}clientCapabilities": CAPABILITIES, f"{PREFIX}clientInfo": INFO}


class RefusedError(Exception):
    """The server gave an error, or hung up."""


class Caller(asyncio.Protocol):
    """One connection. `notifications` has what is not an answer."""

    transport = None

    def __init__(self, version):
        self.version, self.notifications = version, asyncio.Queue()
        self._ids, self._waiting, self._unread = itertools.count(1), {}, bytearray()

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, error):
        self._fail("it hung up")

    async def prepare(self):
        """Before each round."""

    def _fail(self, reason):
        while self._waiting:
            if not (answer := self._waiting.popitem()[1]).done():
                answer.set_exception(RefusedError(reason))

    def _take_lines(self, data):
        self._unread += data
        if b"\n" not in data:
            return []
        *lines, self._unread = self._unread.split(b"\n")
        return lines

    def _receive(self, message):
        if "method" in message:
            self.notifications.put_nowait(message)
        elif "error" in message:
            self._fail(message["error"]["message"])
        else:
            self._waiting.pop(message["id"]).set_result(message["result"])

    def request(self, method, **params):
        """Gives the future of its result."""
        if self.transport.is_closing():
            raise RefusedError("it has hung up")
        if self.version == STATELESS:
            params["_meta"] = META
        self._waiting[key := next(self._ids)] = answer = asyncio.get_running_loop().create_future()
        self._send({"jsonrpc": "2.0", "id": key, "method": method, "params": params})
        return answer

    def call(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)

    async def greet(self):
        if self.version != STATELESS:
            await self.request("initialize", protocolVersion=self.version, capabilities={}, clientInfo=INFO)
            await self._notify({"jsonrpc": "2.0", "method": "notifications/initialized"})
        return self


class StdioCaller(Caller):
    """Requests that are ready together go in one write."""

    @classmethod
    async def of(cls, process, version=STATELESS):
        loop, caller = asyncio.get_running_loop(), cls(version)
        caller._unsent = []
        caller._writer, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
        await loop.connect_read_pipe(lambda: caller, process.stdout)
        return await caller.greet()

    def close(self):
        self._writer.close()
        self.transport.close()

    def _send(self, message):
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent += json.encode(message), b"\n"

    async def _notify(self, message):
        self._send(message)

    def _flush(self):
        self._writer.write(b"".join(self._unsent))
        self._unsent.clear()

    def data_received(self, data):
        for line in self._take_lines(data):
            self._receive(json.decode(line))


class HttpCaller(Caller):
    """One request at a time. `token` gives the bearer token for each."""

    @classmethod
    async def of(cls, port, version=STATELESS, token=None):
        caller = cls(version)
        caller._parser, caller._token, caller._is_stream = httptools.HttpResponseParser(caller), token, False
        caller._head = (
            f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nContent-Type: application/json\r\n"
            f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {version}\r\n"
        )
        caller._port, caller._used_at = port, -math.inf
        await caller.prepare()
        return await caller.greet()

    async def prepare(self):
        """Replaces a connection that has been idle, which its server may be about to close."""
        if time.monotonic() - self._used_at > MAX_IDLE:
            if self.transport is not None:
                self.close()
                await asyncio.sleep(0)
            await asyncio.get_running_loop().create_connection(lambda: self, "127.0.0.1", self._port)

    def close(self):
        self.transport.abort()

    def _send(self, message):
        head, body, params = self._head, json.encode(message), message.get("params", {})
        if self.version == STATELESS:
            head += f"Mcp-Method: {message['method']}\r\n"
            if name := params.get("name") or params.get("taskId"):
                head += f"Mcp-Name: {name}\r\n"
        if self._token:
            head += f"Authorization: Bearer {self._token()}\r\n"
        self._answer, self._used_at = None, time.monotonic()
        self.transport.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def _notify(self, message):
        self._waiting[None] = accepted = asyncio.get_running_loop().create_future()
        self._send(message)
        await accepted

    def data_received(self, data):
        self._parser.feed_data(data)

    # The parser calls these.

    def on_header(self, name, value):
        if (name := name.lower()) == b"content-type":
            self._is_stream = value.startswith(b"text/event-stream")
        elif name == b"mcp-session-id" and "Mcp-Session-Id" not in self._head:
            self._head += f"Mcp-Session-Id: {value.decode()}\r\n"

    def on_body(self, data):
        if not self._is_stream:
            self._unread += data
            return
        for line in self._take_lines(data):
            if line.startswith(b"data:") and line[5:].strip():
                if "method" in (message := json.decode(line[5:])):
                    self._receive(message)
                else:
                    self._answer = message  # held until the connection is free for the next request

    def on_message_complete(self):
        body, self._unread, self._is_stream = self._unread, bytearray(), False
        if (status := self._parser.get_status_code()) == 202:
            self._receive({"id": None, "result": None})
        elif status != 200:
            self._fail(f"{status} {bytes(body[:200])}")
        else:
            self._receive(self._answer or json.decode(body))


def cpu_seconds(pid):
    """Of all its threads, and of none of its children. /proc counts only in hundredths."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return time.clock_gettime(clock.value)


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()[0]) * 1024


class Figures(NamedTuple):
    """Times are in seconds, for one operation."""

    cpu: float
    per_second: float
    p99: float


async def _one_round(pid, callers, operation, seconds):
    async def repeat(caller):
        while (start := time.perf_counter()) < began + seconds or not waits:
            await operation(caller)
            waits.append(time.perf_counter() - start)

    for each in callers:
        await each.prepare()
    waits, before, began = [], cpu_seconds(pid), time.perf_counter()
    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(*map(repeat, callers))
    return (cpu_seconds(pid) - before) / len(waits), len(waits) / (time.perf_counter() - began), waits


async def in_turns(targets, operation, rounds, seconds):
    """The figures of each target, a process id and its callers. Turns spread the machine's noise over them all."""
    measured = {name: [] for name in targets}
    for pid, callers in targets.values():
        is_node = Path(f"/proc/{pid}/exe").resolve().name == "node"  # whose compiler needs that long
        await _one_round(pid, callers, operation, 3 if is_node else 0.3)
    for _ in range(rounds):
        for name, (pid, callers) in targets.items():
            measured[name].append(await _one_round(pid, callers, operation, seconds))
    return {name: _summary(*zip(*each, strict=True)) for name, each in measured.items()}


def _summary(cpu, rates, waits):
    waits = sorted(itertools.chain(*waits))
    return Figures(statistics.median(cpu), statistics.median(rates), waits[len(waits) * 99 // 100])
