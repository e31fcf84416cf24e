"""Ends a server's whole process tree, on POSIX.

The client calls this when it closes. If the program dies first, the watcher runs this file as a script, so
it imports only from the standard library.
"""

import os
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

# Seconds allowed after closing stdin, after SIGTERM and after SIGKILL.
EXIT_GRACE, TERM_GRACE, KILL_GRACE = 2.0, 1.0, 1.0


class ProcessTable:
    """One reading of /proc, indexed so that a tree finds its members without looking at the rest."""

    def __init__(self) -> None:
        self.since = sys.maxsize
        """Sessions that began earlier are left out. Few files are read, since each read may wait for the GIL."""
        self.is_ready = threading.Event()
        self.is_whole = True
        self.starts: dict[int, int] = {}
        self.by_parent: dict[int, list[int]] = defaultdict(list)
        self.by_session: dict[int, list[int]] = defaultdict(list)
        self.by_pipe: dict[str, list[int]] = defaultdict(list)
        self.session_starts: dict[int, int] = {}
        """When the session of each process began."""

    def read(self) -> None:
        leaders: dict[int, tuple[int, int, int] | None] = {0: (0, 0, -1)}  # the kernel's, or one outside the container
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                session = os.getsid(pid)  # type: ignore[attr-defined, unused-ignore]
            except OSError:
                continue
            if session not in leaders:
                leaders[session] = _stat(session)
            began = leader[2] if (leader := leaders[session]) else sys.maxsize
            if began >= self.since and (stat := leader if pid == session else _stat(pid)):
                parent, session, self.starts[pid] = stat
                self.session_starts[pid] = began
                self.by_parent[parent].append(pid)
                self.by_session[session].append(pid)
                for pipe in _output_pipes(pid):
                    self.by_pipe[pipe].append(pid)


class Scanner:
    """Lets trees that end at the same time share readings of /proc, or closing a hub would be quadratic."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Also for a forked child, which may have inherited a held lock."""
        self._joining, self._reading = threading.Lock(), threading.Lock()
        self._next: ProcessTable | None = None

    def scan(self, since: int) -> ProcessTable:
        """A table whose reading began after this call."""
        with self._joining:
            is_first = self._next is None
            table = self._next = self._next or ProcessTable()
            table.since = min(table.since, since)
        if is_first:
            with self._reading:  # others join while the last reading is under way
                with self._joining:
                    self._next = None
                try:
                    table.read()
                except OSError:
                    table.is_whole = False
                finally:
                    table.is_ready.set()
        table.is_ready.wait()
        return table


scanner = Scanner()


class Tree:
    """The leader's process group and, where /proc tells, every process that has left that group."""

    def __init__(self, leader: int, born: int, pipes: Collection[int]) -> None:
        self._leader = leader
        self._born = born
        self._pipes = [f"pipe:[{inode}]" for inode in pipes]
        self._has_proc = os.path.exists("/proc/self/stat")
        self._seen: dict[int, int] = {}  # with start times, since process ids are reused

    def members(self) -> list[int]:
        """What to signal. Processes found once are remembered, because they may lose their parent."""
        if not (self._has_proc and (table := scanner.scan(self._born)).is_whole):
            return [-self._leader] if _exists(-self._leader) else []
        queue = [
            *table.by_session.get(self._leader, ()),
            *(pid for pid, start in self._seen.items() if table.starts.get(pid) == start),
            *(pid for pipe in self._pipes for pid in table.by_pipe.get(pipe, ())),
        ]
        found: dict[int, int] = {}
        for pid in queue:
            # A session that is older than the server is a bystander's, though an older tree may have asked for it.
            if pid not in found and table.session_starts[pid] >= self._born:
                found[pid] = table.starts[pid]
                queue += table.by_parent.get(pid, ())
        self._seen |= found
        return list(found)


def _output_pipes(pid: int) -> Iterator[str]:
    """A helper that has made itself a daemon usually still has the server's stdout or stderr."""
    for descriptor in (1, 2):
        path = f"/proc/{pid}/fd/{descriptor}"
        with suppress(OSError):
            if (name := os.readlink(path)).startswith("pipe:") and os.lstat(path).st_mode & 0o200:
                yield name


def _stat(pid: int) -> tuple[int, int, int] | None:
    """The parent, session and start time of a living process."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
        is_dead = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    except (OSError, IndexError):
        return None
    return None if is_dead else (int(fields[1]), int(fields[3]), int(fields[19]))


def start_time(pid: int) -> int:
    """0 if it is not known, and then no process counts as older."""
    return stat[2] if (stat := _stat(pid)) else 0


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


def _wait_while(condition: Callable[[], object], seconds: float) -> bool:
    """Whether the condition ended in time."""
    started = time.monotonic()
    while condition():
        waited = time.monotonic() - started
        if waited > seconds:
            return False
        time.sleep(0.001 + waited / 20)
    return True


def end_tree(leader: int, born: int, pipes: Collection[int], close_input: Callable[[], None]) -> None:
    """`born` is the server's start time, and `pipes` are the inodes of its stdout and stderr."""
    tree = Tree(leader, born, pipes)
    tree.members()  # while the leader lives, and its children can still be traced to it
    close_input()
    _wait_while(lambda: _exists(leader), EXIT_GRACE)

    def send(number: int) -> bool:
        members = tree.members()
        for pid in members:
            with suppress(OSError):
                os.kill(pid, number)
        return bool(members)

    if send(signal.SIGTERM) and not _wait_while(tree.members, TERM_GRACE):
        _wait_while(lambda: send(signal.SIGKILL), KILL_GRACE)  # type: ignore[attr-defined, unused-ignore]


if __name__ == "__main__":
    end_tree(int(sys.argv[1]), int(sys.argv[2]), [int(inode) for inode in sys.argv[3:]], lambda: os.close(1))
