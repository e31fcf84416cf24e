"""Runs a server's ASGI application under uvicorn."""

import asyncio
import socket
import sys
from contextlib import suppress
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import ConfigError
from ...transports.channel import shrink_reads
from ..engine import ServerEngine

# Longer than balancers keep an idle connection, so that they are the ones to close it.
IDLE_CONNECTION_LIFE = 75
BACKLOG = 2048
MAX_HEADERS = 256 << 10
MAX_OPEN_FILES = 65536


class _HeldHeaders:
    """The transport of one POST. uvicorn writes the headers by themselves, which wakes the caller twice."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._held = transport, b""

    def __getattr__(self, name: str) -> Any:
        if self._held:
            self.write(b"")
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if data.startswith(b"HTTP/1.1 200"):  # the endpoint sends a body, or its first piece, right behind these
            self._held = data
        else:
            held, self._held = self._held, b""
            self._transport.write(held + data)


class _Connection(HttpToolsProtocol):
    """Adds the bounds that an ASGI application cannot set: on the headers, and on a caller who has stopped reading."""

    transfer_time: float
    _head_size: int | None = 0
    """None unless headers are arriving."""
    _head_timer: asyncio.TimerHandle | None = None
    _write_timer: asyncio.TimerHandle | None = None
    _declined: tuple[bytes, int] | None = None
    """The head of a request without its `Upgrade`, and where the data goes on."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        shrink_reads(transport)
        self._head_timer = self.loop.call_later(self.transfer_time, transport.abort)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        while self._declined is not None:
            (head, end), self._declined = self._declined, None
            super().data_received(data := head + data[end:])
        if self._head_size is not None:
            self._head_size += len(data)
            if self._head_size > MAX_HEADERS:
                self.transport.abort()
        # Any data stops uvicorn's idle timer, also the rest of a body that was refused.
        if self._head_timer is None and (self.cycle is None or self.cycle.response_complete):
            self._head_timer = self.loop.call_later(self.transfer_time, self.transport.abort)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_size = self._head_size or 0

    def _should_upgrade(self) -> bool:
        return any(name == b"upgrade" for name, _ in self.headers)

    def handle_websocket_upgrade(self) -> None:
        """httptools drops the body of a request for any upgrade, and Java's client asks for HTTP/2 by default."""
        first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        lines = [first, *(b"%b: %b" % each for each in self.headers if each[0] != b"upgrade")]
        stop: Any = sys.exception()  # the parser's, which uvicorn is handling
        self._declined = b"\r\n".join(lines) + b"\r\n\r\n", stop.args[0]
        self.parser = type(self.parser)(self)  # after `Connection: close`, the old one would read no more

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade() and self._should_upgrade():
            return
        _cancel(self._head_timer)
        self._head_size = self._head_timer = None
        super().on_headers_complete()
        if self.scope["method"] == "POST" and self.cycle is not None:
            self.cycle.transport = _HeldHeaders(self.transport)  # type: ignore[assignment]

    def pause_writing(self) -> None:
        super().pause_writing()
        self._check_reader(sys.maxsize)

    def _check_reader(self, earlier: int) -> None:
        if (unread := self.transport.get_write_buffer_size()) >= earlier:
            self.transport.abort()
        else:
            self._write_timer = self.loop.call_later(self.transfer_time, self._check_reader, unread)

    def resume_writing(self) -> None:
        _cancel(self._write_timer)
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        _cancel(self._head_timer)
        _cancel(self._write_timer)
        _cancel(self.timeout_keep_alive_task)  # which uvicorn leaves after a reset, with all that it refers to
        super().connection_lost(exc)


def _cancel(timer: asyncio.TimerHandle | None) -> None:
    if timer is not None:
        timer.cancel()


def _allow_more_files() -> None:
    """With the usual 1,024, or macOS's 256, one caller would use up the descriptors before it met any limit."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        for wanted in (10240, MAX_OPEN_FILES):  # macOS may refuse the larger
            with suppress(ValueError, OSError):
                if 0 <= soft < wanted:
                    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port} of {host}: {getattr(error, 'strerror', error)}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp"


async def serve(application: Any, listener: socket.socket, engine: ServerEngine, stop: asyncio.Event) -> None:
    """Until `stop` is set. The streams are then ended, and the calls finished within a bound."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    _allow_more_files()
    config = uvicorn.Config(
        application,
        interface="asgi3",
        http=type("Connection", (_Connection,), {"transfer_time": engine.limits.transfer_time}),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_CONNECTION_LIFE,
        timeout_graceful_shutdown=int(min(engine.limits.shutdown_time, 1e9)) + 2,
    )
    server = uvicorn.Server(config)
    serving, stopped = asyncio.Task(server.serve([listener])), asyncio.Task(stop.wait())
    try:
        await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
        server.should_exit = True
        await engine.finish_calls()
        await serving
    finally:
        stopped.cancel()
        listener.close()
