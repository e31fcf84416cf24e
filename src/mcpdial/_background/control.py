"""Starts and stops the process, and says how it is."""

import asyncio
import logging
import os
import pickle
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

from filelock import FileLock, Timeout

from .._files import write_whole
from .._logs import logger
from ..config import ConfigEntry, ServerSetup
from ..errors import ConfigError, McpError, RequestTimeoutError, TransportError
from ..transports.targets import Stdio
from . import records, sockets
from .origins import change_of, origin_of
from .records import Files, Record, digest, remove

# For the process to end its server, before it is killed.
STOP_TIME = 20
CONNECT_TIME = 120
# What `start` was given of these holds for each command that does not say otherwise.
_DEFAULTS = ("timeout", "max_time", "max_message_size", "roots")


def state_of(files: Files, record: Record) -> tuple[str, str | None]:
    """It is starting, started or gone, and if gone, why."""
    if record.ended or not files.is_running():
        return "gone", ((files.load() or record).ended or "its process has died").partition("\n")[0].rstrip(".")
    if record.address is None:
        return "starting", None
    with suppress(ConfigError):
        if change := change_of(record, files.read_key() or b""):
            return "gone", change
    return "started", None


def start(
    name: str, setup: ServerSetup, source: tuple[ConfigEntry, ServerSetup] | None, idle: float
) -> tuple[Record, bool]:
    """Says whether it is new. `source` is its entry and what that gave, before any options were applied."""
    files, patience = Files.of(name), setup.options.get("connect_timeout", CONNECT_TIME)
    with _turn(files, name, patience):
        if (old := files.load()) is not None:
            state, why = state_of(files, old)
            if state == "started":
                if old.settings != _settings(files.read_key() or b"", setup, source):
                    text = f"{name!r} is started already, as another server or with other options."
                    raise ConfigError(f"{text} Stop it first, or give this one another name with --as.")
                return old, False
            if why:
                logger.warning("The earlier state of %r is gone: %s.", name, why)
            _end(files, old)
            old.ended = old.ended or why
        key = secrets.token_hex(32).encode()
        record = Record(
            name=name,
            target=source[0].display if source else str(setup.target),
            folder=os.getcwd(),
            settings=_settings(key, setup, source),
            origin=source and origin_of(*source, key),
            options={option: value for option, value in setup.options.items() if option in _DEFAULTS},
            idle=idle,
            started_at=time.time(),
        )
        remove(files.log, files.old_log)
        try:
            write_whole(files.key, key.decode())
            files.save(record)
            _spawn(files, setup, patience)
        except BaseException:
            remove(files.key, files.socket)
            # A script that goes on must not find a fresh server under a name that had state.
            files.save(old) if old else remove(files.record, files.log, files.old_log)
            raise
        return files.load() or record, True


def stop(name: str) -> bool:
    """Returns once the process and its server have ended. Says whether the name was known."""
    files = Files.of(name)
    if files.load() is None:
        return False
    with _turn(files, name, CONNECT_TIME):
        if (record := files.load()) is not None:
            _end(files, record)
            remove(files.record, files.key, files.socket, files.log, files.old_log)
    return True


def _settings(key: bytes, setup: ServerSetup, source: tuple[ConfigEntry, ServerSetup] | None) -> str:
    """The same command line is another program in another folder."""
    target = {name: value for name, value in vars(setup.target).items() if name != "auth"}
    place = source[0].path if source else os.getcwd() if isinstance(setup.target, Stdio) else None
    options = {name: value for name, value in setup.options.items() if name not in ("connect_timeout", "log_level")}
    return digest(key, target, place, options)


@contextmanager
def _turn(files: Files, name: str, patience: float) -> Iterator[None]:
    (folder := records.folder()).mkdir(0o700, parents=True, exist_ok=True)
    if sys.platform != "win32":
        if folder.stat().st_uid != os.getuid():
            raise ConfigError(f"{folder} belongs to another user, who could reach a server that is started there.")
        folder.chmod(0o700)
    try:
        held = FileLock(files.turn, mode=0o600).acquire(timeout=min(patience + 3 * STOP_TIME, 1e9))
    except Timeout:
        raise RequestTimeoutError(f"Another command is still starting or stopping {name!r}.") from None
    with held:
        yield


def _end(files: Files, record: Record) -> None:
    async def ask() -> None:
        if record.address is not None and (key := files.read_key()):
            with suppress(OSError):
                (await asyncio.wait_for(sockets.connect(record.address, key, "stop"), STOP_TIME)).close()

    deadline = time.monotonic() + STOP_TIME
    if files.is_running():
        asyncio.run(ask())
    if _has_ended(files, deadline - time.monotonic()):
        return
    if pid := (files.load() or record).pid:  # it holds the lock, so the id is still its own
        with suppress(ProcessLookupError):
            os.kill(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
    if not _has_ended(files, STOP_TIME):
        raise TransportError(f"The process of {record.name!r} does not end.")


def _has_ended(files: Files, seconds: float) -> bool:
    with suppress(Timeout), FileLock(files.lock, mode=0o600).acquire(timeout=max(seconds, 0.1), poll_interval=0.01):
        return True
    return False


def _spawn(files: Files, setup: ServerSetup, patience: float) -> None:
    """The setup has secrets, so it goes through a pipe. Until the process is ready, it ends if that pipe does."""
    apart: dict[str, Any] = {"start_new_session": True}
    if sys.platform == "win32":
        apart = {"creationflags": subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP}
    command = [sys.executable, "-P", "-m", f"{__package__}.process", str(files.stem)]
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **apart
    )
    assert process.stdin is not None and process.stdout is not None
    try:
        with suppress(BrokenPipeError), process.stdin:
            pickle.dump(setup, process.stdin)
            process.stdin.flush()
            _wait_until_ready(process.stdout, patience + STOP_TIME)
            process.stdin.write(b"\n")
            process.stdin.flush()
            process.returncode = 0  # it outlives this command, which `Popen` would warn of
            return
        raise TransportError("The background process has died while starting.")
    except BaseException:
        with suppress(subprocess.TimeoutExpired):
            process.wait(STOP_TIME)
        process.kill()
        process.wait()
        raise


def _wait_until_ready(pipe: IO[bytes], seconds: float) -> None:
    """Meanwhile it logs what the server says, which may be where to log in."""
    reports: SimpleQueue[logging.LogRecord | McpError | None] = SimpleQueue()

    def read() -> None:
        with pipe:
            try:
                while isinstance(report := pickle.load(pipe), logging.LogRecord):
                    reports.put(report)
            except (EOFError, pickle.UnpicklingError):
                report = TransportError("The background process has died while starting.")
        reports.put(report)

    threading.Thread(target=read, daemon=True).start()
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(Empty):  # in short waits, which Ctrl-C does not always end
            if (report := reports.get(timeout=0.1)) is None:
                return
            if isinstance(report, McpError):
                raise report
            if (source := logging.getLogger(report.name)).isEnabledFor(report.levelno):
                source.handle(report)
    raise RequestTimeoutError(f"The background process was not ready after {seconds:g} s.")
