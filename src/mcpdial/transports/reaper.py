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

    def __init__(self, leader: int, pipes: Collection[int]) -> None:
        self._leader = leader
        self._pipes = {f"pipe:[{inode}]" for inode in pipes}
        self._has_proc = os.path.exists("/proc/self/stat")
        self._seen: set[tuple[int, bytes]] = set()  # with start times, since process ids are reused

    def members(self) -> list[int]:
        """What to signal. Processes found once are remembered, because they may lose their parent."""
        if not self._has_proc:
            return [-self._leader] if _exists(-self._leader) else []
        table = {int(name): stat for name in os.listdir("/proc") if name.isdigit() and (stat := _stat(name))}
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


def _stat(pid: str) -> tuple[int, int, bytes] | None:
    """The parent, session and start time of a living process."""
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(1024).rpartition(b")")[2].split()
        is_dead = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
    except (OSError, IndexError):
        return None
    return None if is_dead else (int(fields[1]), int(fields[3]), fields[19])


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


def end_tree(leader: int, pipes: Collection[int], close_input: Callable[[], None]) -> None:
    """`pipes` are the inodes of the server's stdout and stderr."""
    tree = Tree(leader, pipes)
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
    end_tree(int(sys.argv[1]), [int(inode) for inode in sys.argv[2:]], lambda: os.close(1))
