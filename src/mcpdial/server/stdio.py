"""Serves one client over newline-delimited JSON."""

import asyncio
import os
import socket
import stat
import sys
import threading
from contextlib import suppress
from typing import IO, Any

from .._logs import logger
from .._runtime.cancellation import cancel_all
from .._wire import envelope, names
from .._wire.lines import LineSplitter, Overlong
from ..transports.channel import shrink_reads
from .engine import ServerEngine
from .peer import Delivery, ServerPeer, read

# In units of `queued_output`: the events that may pile up for a client that is not reading.
MAX_BACKLOGS = 8


def private_stdio() -> tuple[IO[bytes], IO[bytes]]:
    """Moves stdin and stdout to descriptors that no `print()`, C library or child process can reach."""
    nothing = os.open(os.devnull, os.O_RDWR)  # first, so that it fills in for a closed stderr
    saved = os.dup(0), os.dup(1)
    os.dup2(nothing, 0)
    if nothing > 2:
        os.close(nothing)
    os.dup2(2, 1)
    with suppress(AttributeError):
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # which also flushes earlier prints
    # They stay moved: a thread or an exit handler may still print, after the last answer.
    return open(saved[0], "rb", buffering=0), open(saved[1], "wb", buffering=0)


class _Connection(asyncio.Protocol):
    """Both directions, and the output of every request. It stops reading while the client does."""

    def __init__(self, engine: ServerEngine) -> None:
        self._engine = engine
        self.peer = ServerPeer(engine)
        self._lines = LineSplitter(engine.limits.message_size)
        self._frames: list[bytes] = []
        self._batched = 0
        self.piled_up: int | None = None
        """While the client is behind, the bytes of events since then. Answers are bounded by the calls under way."""
        self.reader: Any = None
        self.writer: Any = None
        self.input_ended, self.output_ended = asyncio.Event(), asyncio.Event()

    def data_received(self, data: bytes) -> None:
        for line in self._lines.feed(data):
            if type(line) is Overlong:
                self._refuse(line)
            elif line and not line.isspace():
                self.peer.take(read(self._engine, line), Delivery(self, len(line)))

    def _refuse(self, ends: Overlong) -> None:
        text, delivery = f"it is over {self._engine.limits.message_size:,} bytes", Delivery(self)
        if (answered := envelope.salvage_id(ends)) is not None:  # an answer, so the question fails
            self.peer.take(envelope.error_response(answered, names.INVALID_REQUEST, text), delivery)
            return
        request_id = envelope.salvage_id(ends.replace(b'"method"', b'"it"'))
        delivery.refuse(request_id, names.INVALID_REQUEST, f"Invalid request: {text}")
        delivery.settle()

    def eof_received(self) -> None:
        self.data_received(b"\n")

    def connection_lost(self, exc: Exception | None) -> None:
        self.input_ended.set()

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        limit = self._engine.limits.queued_output
        if self.writer.is_closing() or (is_optional and self.writer.get_write_buffer_size() + self._batched >= limit):
            return
        if self.piled_up is not None and not is_optional:
            if self.piled_up > MAX_BACKLOGS * limit:
                logger.error("The client has stopped reading, so the server ends")
                self.writer.abort()
                return
            self.piled_up += len(frame)
        self._write(frame)

    def finish(self, frame: bytes | None, error_code: int | None = None) -> None:
        if frame is not None:
            self._write(frame)

    def _write(self, frame: bytes) -> None:
        self._frames += (frame, b"\n")
        self._batched += len(frame)
        if not self.peer.running or self._batched > self._engine.limits.queued_output:
            self._flush()
        elif len(self._frames) == 2:  # other answers are probably near, and one write can carry them all
            self._engine.loop.call_soon(self._flush)

    def disconnect(self) -> None:
        pass

    def _flush(self) -> None:
        frames, self._frames, self._batched = self._frames, [], 0
        if frames and not self.writer.is_closing():
            self.writer.write(b"".join(frames))

    async def finish_writing(self, seconds: float) -> None:
        self._flush()
        self.writer.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.output_ended.wait()
        if not self.output_ended.is_set():
            self.writer.abort()


class _Writing(asyncio.Protocol):
    """Tells the connection how its output fares."""

    def __init__(self, connection: _Connection) -> None:
        self._connection = connection

    def pause_writing(self) -> None:
        self._connection.piled_up = 0
        self._connection.reader.pause_reading()

    def resume_writing(self) -> None:
        self._connection.piled_up = None
        self._connection.reader.resume_reading()

    def eof_received(self) -> bool:
        return True  # a client may shut the direction of a socket that it does not use

    def connection_lost(self, exc: Exception | None) -> None:
        self._connection.peer.cancel_all()
        self._connection.input_ended.set()
        self._connection.output_ended.set()


def _are_pipes(source: IO[bytes], sink: IO[bytes]) -> bool:
    """Two different ones that the loop can wait on. Node gives its children sockets."""
    try:
        first, second = os.fstat(source.fileno()), os.fstat(sink.fileno())
    except OSError:
        return False
    are_waitable = all(stat.S_ISFIFO(each.st_mode) or stat.S_ISSOCK(each.st_mode) for each in (first, second))
    return sys.platform != "win32" and are_waitable and first.st_ino != second.st_ino


def _bridge(file: IO[bytes], *, is_source: bool) -> tuple[socket.socket, threading.Thread]:
    """A socket that a thread copies from or to a file, a terminal or a Windows pipe."""
    ours, theirs = socket.socketpair()

    def copy() -> None:
        with theirs, suppress(OSError, ValueError):
            if is_source:
                read = getattr(file, "read1", file.read)
                while chunk := read(65536):
                    theirs.sendall(chunk)
                return
            while rest := memoryview(theirs.recv(65536)):
                while rest:
                    rest = rest[file.write(rest) :]
                file.flush()

    (thread := threading.Thread(target=copy, name="mcpdial-stdio", daemon=True)).start()
    return ours, thread


async def _start(engine: ServerEngine, connection: _Connection) -> None:
    try:
        await engine.start()
    except BaseException:  # no answer, so that the client reports the exit and its reason
        connection.peer.cancel_all()
        connection.reader.close()
        raise


async def serve(
    engine: ServerEngine, source: IO[bytes], sink: IO[bytes], stop: asyncio.Event, *, owns_files: bool = True
) -> None:
    """Until the input ends or `stop` is set. The calls under way are then answered, within a bound."""
    loop, connection, copier = engine.loop, _Connection(engine), None
    if owns_files and _are_pipes(source, sink):  # the loop closes them, and makes them non-blocking
        if stat.S_ISSOCK(os.fstat(sink.fileno()).st_mode):
            with sink:
                output = socket.socket(fileno=os.dup(sink.fileno()))
            connection.writer, _ = await loop.create_connection(lambda: _Writing(connection), sock=output)
        else:
            connection.writer, _ = await loop.connect_write_pipe(lambda: _Writing(connection), sink)
        connection.reader, _ = await loop.connect_read_pipe(lambda: connection, source)
    else:
        output, copier = _bridge(sink, is_source=False)
        connection.writer, _ = await loop.create_connection(lambda: _Writing(connection), sock=output)
        connection.reader, _ = await loop.create_connection(lambda: connection, sock=_bridge(source, is_source=True)[0])
    shrink_reads(connection.reader)
    connection.writer.set_write_buffer_limits(engine.limits.queued_output)
    listener = connection.peer.session.listen(connection.send)
    starting = asyncio.Task(_start(engine, connection))  # while it reads, to see the end of the input
    waits = [asyncio.Task(each.wait()) for each in (connection.input_ended, stop)]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.sleep(0)  # so that the last requests are admitted
        if stop.is_set():  # the client is still there, to answer questions and to be refused
            await engine.finish_calls()
        elif not starting.done():
            await asyncio.wait([starting], timeout=min(engine.limits.shutdown_time, 1e9))
        if starting.done():
            starting.result()
        connection.reader.close()
        await connection.peer.finish()
        if not engine.settings.is_shared:  # nobody can collect them, and a client soon kills a server that lingers
            await engine.tasks.close()
    finally:
        await cancel_all([starting, *waits])
        connection.peer.session.stop_listening(listener)
        connection.reader.close()
        await connection.finish_writing(engine.limits.shutdown_time)
        if copier is not None:
            await asyncio.to_thread(copier.join, engine.limits.shutdown_time)


class _Duplex(_Writing):
    """For a connection whose two directions are one socket."""

    def connection_made(self, transport: Any) -> None:
        self._connection.reader = self._connection.writer = transport

    def data_received(self, data: bytes) -> None:
        self._connection.data_received(data)

    def eof_received(self) -> bool:
        return False


async def serve_socket(engine: ServerEngine, client: socket.socket) -> None:
    """One of many clients of a running engine. When it goes, its calls are cancelled and its tasks stay."""
    connection = _Connection(engine)
    transport, _ = await engine.loop.create_connection(lambda: _Duplex(connection), sock=client)
    transport.set_write_buffer_limits(engine.limits.queued_output)
    listener = connection.peer.session.listen(connection.send)
    try:
        await connection.input_ended.wait()
    finally:
        connection.peer.session.stop_listening(listener)
        await connection.finish_writing(1)
