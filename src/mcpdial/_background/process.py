"""The process that holds a started server. Its argument is the stem of its files, and its stdin has the setup.

Until it is ready, its stdout takes pickled log records to `start`, and then None or the error that ends it.
"""

import asyncio
import logging
import math
import os
import pickle
import socket
import sys
import threading
from contextlib import suppress
from logging.handlers import QueueHandler, RotatingFileHandler
from pathlib import Path
from time import monotonic
from typing import IO, Any

from filelock import FileLock

from .._logs import logger
from .._runtime.cancellation import cancel_all
from .._wire import names
from .._wire.codec import Json
from ..client.connection.eras import Era
from ..config import ServerSetup
from ..errors import McpError, RequestTimeoutError, TransportError
from ..gateway import Gateway
from ..server import Limits, Request, RpcError, ToolFailure, stdio
from ..server.engine import ServerEngine
from ..server.request import Handler
from . import failures, sockets
from .records import Files, remove

LOG_SIZE = 1 << 20
# Each command has its own limits, and cancels its call at them. This one is for a task that nobody waits for.
LONGEST_CALL = 86400
CHECK_INTERVAL = 1.0
# What a command can answer. A legacy server hears it once, before there is any.
_CAPABILITIES: Json = {"elicitation": {"form": {}, "url": {}}, "roots": {}}
_RELAYED = ("mcpdial.stderr", "mcpdial.stdout", "mcpdial.server", "mcpdial.wire", "mcpdial.http")


class _Starter(QueueHandler):
    """The `start` command, which is waiting."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self._pipe = pipe
        for name in _RELAYED:
            logging.getLogger(name).addHandler(self)
            logging.getLogger(name).setLevel(logging.DEBUG)

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        return record if record.name == "mcpdial.wire" else super().prepare(record)  # a trace reads its arguments

    def enqueue(self, record: object) -> None:
        with suppress(OSError, ValueError):
            pickle.dump(record, self._pipe)
            self._pipe.flush()

    def finish(self, error: McpError | None) -> None:
        for name in _RELAYED:
            logging.getLogger(name).removeHandler(self)
        for name in ("mcpdial.wire", "mcpdial.http"):
            logging.getLogger(name).setLevel(logging.WARNING)
        self.enqueue(error)
        with suppress(OSError):
            self._pipe.close()


class _Process:
    """Serves one connection to the server, and ends with it."""

    def __init__(self, files: Files, setup: ServerSetup, from_starter: IO[bytes], starter: _Starter) -> None:
        record, key = files.load(), files.read_key()
        assert record is not None and key is not None
        self._files, self._record, self._key = files, record, key
        self._from_starter, self._starter = from_starter, starter
        self._clients: set[asyncio.Task[None]] = set()
        self._commands, self._used_at = 0, monotonic()
        self._era: Era | None = None
        self._why: str | None = None
        # The first listing must come within the time to start, as the handshake must.
        self._patience = setup.options.get("connect_timeout", 120)
        setup.options.pop("roots", None)  # each command brings them
        setup.options.update(
            {"restart": False, "renew_session": False, "timeout": LONGEST_CALL, "max_time": LONGEST_CALL}
        )
        size = setup.options.get("max_message_size", 64 << 20)
        limits = Limits(message_size=size, call_time=LONGEST_CALL, task_keep_time=LONGEST_CALL, shutdown_time=5)
        self._gateway = Gateway(
            {record.name: setup}, auth=False, limits=limits, middleware=[self._pass_failures], patience=math.inf
        )
        self._gateway._gateway.has_one_client = True  # so that it waits to be told what to declare

    def run(self) -> None:
        self._record.pid = os.getpid()
        self._files.save(self._record)
        self._gateway._host.run(self._serve)

    def _end(self, why: str) -> None:
        self._why = self._why or why
        self._stop.set()

    async def _serve(self, engine: ServerEngine, stop: asyncio.Event) -> None:
        self._engine, self._stop = engine, stop
        threading.Thread(target=self._watch_starter, daemon=True).start()
        work = asyncio.Task(self._work())
        work.add_done_callback(lambda _: stop.set())
        await stop.wait()
        if work.done() and (error := work.exception()):
            logger.error("The background process has failed", exc_info=error)
            self._end(f"its process has failed: {type(error).__name__}")
        self._record.ended = self._why or "its process was told to end by a signal"
        logger.info("Ending: %s", self._record.ended.partition("\n")[0])
        if self._is_wanted():
            self._files.save(self._record)
            remove(self._files.key, self._files.socket)
        await cancel_all([work, *self._clients])
        await engine.tasks.close()  # nobody can collect them

    def _watch_starter(self) -> None:
        if not self._from_starter.read(1):
            with suppress(RuntimeError):  # the loop has closed
                self._engine.loop.call_soon_threadsafe(self._end, "its start was given up")

    async def _work(self) -> None:
        try:
            self._era = era = await self._connect()
        except McpError as error:
            self._starter.finish(error)
            self._end("it did not start")
            return
        listener, self._record.address = sockets.listen(self._files.socket)
        with listener:
            self._record.protocol_version = era.version
            self._files.save(self._record)
            logger.info("Started %s, with protocol version %s", self._record.target, era.version)
            self._starter.finish(None)
            self._used_at = monotonic()
            async with asyncio.TaskGroup() as group:
                group.create_task(self._watch_server(era))
                group.create_task(self._watch_use())
                await self._accept(listener)

    async def _connect(self) -> Era:
        hub = self._gateway._forwarder.running_with(self._engine.services).upstreams.open(_CAPABILITIES)._engine
        name = self._record.name
        try:
            async with asyncio.timeout(min(self._patience + 1, 1e9)):  # the handshake's own error says more
                await hub.descriptions(None)
        except TimeoutError:
            raise RequestTimeoutError(f"{name}: it did not list its tools within {self._patience:g} s.") from None
        if (error := hub.status(None)[name].error) is not None:
            raise error
        session = hub.upstream(name).engine.own
        assert session is not None and session.connector.last_era is not None
        session.connector.has_state = True  # so that not even an unused session is replaced
        return session.connector.last_era

    # What ends it.

    async def _watch_server(self, era: Era) -> None:
        if era.holds_tasks:  # a stateless server at a URL keeps nothing for a connection
            await era.ended.wait()
            await asyncio.sleep(0.05)  # for an answer that came just before
            connection, why = era.connection, "the server has ended the session"
            if connection.failure is not None and connection.channel.is_process:
                why = str(connection.failure[0]).removeprefix(f"{connection.name}: ")
            self._end(why)

    async def _watch_use(self) -> None:
        idle = self._record.idle
        while self._is_wanted():
            if self._commands or self._engine.tasks.running:
                self._used_at = monotonic()
            elif monotonic() >= self._used_at + idle:
                self._end(f"it was idle for {idle:g} s")
                return
            await asyncio.sleep(min(CHECK_INTERVAL, idle))
        self._end("its files were removed")

    def _is_wanted(self) -> bool:
        """Without its key no command can reach it, and its other files may be those of a newer process."""
        return self._files.read_key() == self._key

    # Commands.

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                client, _ = await self._engine.loop.sock_accept(listener)
            except OSError as error:  # running out of descriptors must not cost the state
                logger.warning("A command could not be let in: %s", error)
                await asyncio.sleep(CHECK_INTERVAL)
            else:
                self._clients.add(task := asyncio.Task(self._serve_client(client)))
                task.add_done_callback(self._clients.discard)

    async def _serve_client(self, client: socket.socket) -> None:
        with client:
            purpose = await sockets.admit(client, self._key)
            if purpose == "stop":
                self._end("it was stopped")
            if purpose != "use" or self._stop.is_set():
                return
            self._commands += 1
            try:
                await stdio.serve_socket(self._engine, client)
            finally:
                self._commands, self._used_at = self._commands - 1, monotonic()

    async def _pass_failures(self, request: Request, call_next: Handler) -> Json:
        """The gateway words a failure to reach its upstream as the tool's, for a model. A command needs its kind."""
        try:
            await self._hold_if_lost()
            result = await call_next(request)
        except ToolFailure as failure:
            await self._hold_if_lost()
            cause: Any = getattr(failure.__context__, "error", failure.__context__)
            if not isinstance(cause, McpError):
                raise
            raise RpcError(names.INTERNAL_ERROR, str(failure), failures.to_wire(cause)) from None
        # There such a failure has become a result: a failed task, or an empty list.
        if request.method.startswith("tasks/") or request.method.endswith("/list"):
            await self._hold_if_lost()
        return result

    async def _hold_if_lost(self) -> None:
        """The process is about to end. The command then finds its connection closed, and reads why."""
        if self._era is not None and self._era.holds_tasks and self._era.ended.is_set():
            await asyncio.Future()


def _log_to(files: Files) -> None:
    handler = RotatingFileHandler(files.log, maxBytes=LOG_SIZE, backupCount=1, encoding="utf-8", errors="replace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(lambda record: record.name not in ("mcpdial.wire", "mcpdial.http"))
    logging.getLogger().addHandler(handler)
    logger.setLevel(logging.INFO)


def main() -> None:
    files = Files(Path(sys.argv[1]))
    from_starter, pipe = stdio.private_stdio()
    setup = pickle.load(from_starter)
    with FileLock(files.lock, timeout=10, mode=0o600):
        _log_to(files)
        starter = _Starter(pipe)
        try:
            _Process(files, setup, from_starter, starter).run()
        except Exception as error:
            logger.exception("The background process has failed")
            starter.finish(error if isinstance(error, McpError) else TransportError(f"It cannot be started: {error}"))


if __name__ == "__main__":
    main()
