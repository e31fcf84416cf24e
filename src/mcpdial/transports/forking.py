"""Keeps the client's pipes and sockets out of a forked child.

A child that held them would keep a server alive, a cancelled request open, or `Popen` waiting for its own pipe.
"""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Protocol
from weakref import WeakSet

# How long a fork, or the program's exit, waits for a process that is being started.
MAX_FORK_DELAY = 5.0


class _File(Protocol):
    """A file or a socket."""

    def fileno(self) -> int: ...


_files: WeakSet[_File] = WeakSet()
_lock = threading.RLock()  # a signal handler, or gevent's Popen, forks in the thread that holds it


@contextmanager
def private_files() -> Iterator[WeakSet[_File]]:
    """Open files in this block and add them to the set. No other thread forks meanwhile."""
    with _lock:
        yield _files


def _before_fork() -> None:
    _lock.acquire(timeout=MAX_FORK_DELAY)


def _in_parent() -> None:
    with suppress(RuntimeError):  # the wait timed out
        _lock.release()


def _in_child() -> None:
    global _lock
    _lock = threading.RLock()
    # Replaced and not closed, since their objects live on and would later close whatever took the number.
    with open(os.devnull, "r+b") as null:
        for file in _files:
            with suppress(ValueError, OSError):  # it is closed already
                os.dup2(null.fileno(), file.fileno(), inheritable=False)
    _files.clear()


def _before_exit() -> None:
    """The exit freezes the engine's thread, which may have started a server but not yet its watcher."""
    if _lock.acquire(timeout=MAX_FORK_DELAY):
        _lock.release()


if sys.platform != "win32":
    atexit.register(_before_exit)
    os.register_at_fork(before=_before_fork, after_in_parent=_in_parent, after_in_child=_in_child)
