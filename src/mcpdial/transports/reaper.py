"""Ends a server's whole process tree, on POSIX.

The client calls this when it closes. If the program dies first, the watcher runs this file as a script, so
it imports only from the standard library.
"""

import os
import signal
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress

# Seconds allowed after closing stdin, after SIGTERM and after SIGKILL.
EXIT_GRACE, TERM_GRACE, KILL_GRACE = 2.0, 1.0, 1.0


class Tree:
    """The leader's process group and, where /proc tells, every process that has left that group."""

    def __init__(self, leader: int, born: int, pipes: Collection[int]) -> None:
        self._leader = leader
        self._born = born
        self._pipes = {f"pipe:[{inode}]" for inode in pipes}
        self._has_proc = os.path.exists("/proc/self/stat")
        self._seen: set[tuple[int, int]] = set()  # with start times, since process ids are reused
        self._is_old = {0: True, leader: False}  # by session; 0 is the kernel's, or one outside the container

    def members(self) -> list[int]:
        """What to signal. Processes found once are remembered, because they may lose their parent."""
        if not self._has_proc:
            return [-self._leader] if _exists(-self._leader) else []
        pids = map(int, filter(str.isdigit, os.listdir("/proc")))
        table = {pid: stat for pid in pids if not self._is_bystander(pid) and (stat := _stat(pid))}
        children: dict[int, list[int]] = {}
        for pid, (parent, _, _) in table.items():
            children.setdefault(parent, []).append(pid)
        queue = [
            pid
            for pid, (_, session, start) in table.items()
            if session == self._leader or (pid, start) in self._seen or self._writes_to_pipes(pid)
        ]
        for pid in queue:
            queue += children.pop(pid, ())
        self._seen.update((pid, table[pid][2]) for pid in queue)
        return list(set(queue))

    def _is_bystander(self, pid: int) -> bool:
        """Whether its session is older than the server. Few files are read, since each read may wait for the GIL."""
        try:
            session = os.getsid(pid)  # type: ignore[attr-defined, unused-ignore]
        except OSError:
            return True
        if session not in self._is_old:
            self._is_old[session] = (stat := _stat(session)) is not None and stat[2] < self._born
        return self._is_old[session]

    def _writes_to_pipes(self, pid: int) -> bool:
        """A helper that has made itself a daemon usually still has the server's stdout or stderr."""
        for descriptor in (1, 2):
            try:
                path = f"/proc/{pid}/fd/{descriptor}"
                if os.readlink(path) in self._pipes and os.lstat(path).st_mode & 0o200:
                    return True
            except OSError:
                pass
        return False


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
