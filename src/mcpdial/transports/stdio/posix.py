"""A child process whose tree ends when the client closes or the program dies, on POSIX."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from ..forking import private_files
from . import reaper

assert sys.platform != "win32"

# The watcher's stdin is a lifeline that only this program holds, and its stdout is the server's stdin. It
# holds that so the server cannot exit, and orphan its helpers, before the tree has been traced. A line on
# the lifeline makes it let go. The end of the lifeline makes it run the reaper, or failing that, kill.
_WATCHER = 'read x && exec >/dev/null && read x; "$@" & exec >/dev/null; wait $! || kill -s KILL -- "-$0"'


class PosixTree:
    """The process, and the watcher that outlives the program."""

    def __init__(self, executable: str, argv: list[str], env: dict[str, str], cwd: str | None) -> None:
        with private_files() as private:
            self._start(executable, argv, env, cwd)
            private.update([*self._files, self._lifeline])

    def _start(self, executable: str, argv: list[str], env: dict[str, str], cwd: str | None) -> None:
        pipe = subprocess.PIPE
        common: dict[str, Any] = {"stdin": pipe, "bufsize": 0, "start_new_session": True}
        self.popen: subprocess.Popen[bytes] = subprocess.Popen(
            argv, executable=executable, env=env, cwd=cwd, stdout=pipe, stderr=pipe, **common
        )
        self._files = cast(list[IO[bytes]], [self.popen.stdin, self.popen.stdout, self.popen.stderr])
        self._inodes = [os.fstat(file.fileno()).st_ino for file in self._files[1:]]
        self._born = reaper.start_time(self.popen.pid)
        pid = str(self.popen.pid)
        # A frozen program's executable is the program itself.
        python = "false" if getattr(sys, "frozen", False) else sys.executable or "false"
        script = [python, "-I", "-S", reaper.__file__, pid, *map(str, [self._born, *self._inodes])]
        try:
            self._watcher = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHER, pid, *script],
                env={},
                cwd="/",
                stdout=self.popen.stdin,
                stderr=subprocess.DEVNULL,
                **common,
            )
        except BaseException:
            with self.popen:
                os.killpg(self.popen.pid, 9)
            raise
        self._lifeline = cast(IO[bytes], self._watcher.stdin)

    def end(self, close_input: Callable[[], None]) -> None:
        """Blocks until the tree is gone."""

        def release_input() -> None:
            with suppress(OSError):
                self._lifeline.write(b"\n")
            close_input()

        reaper.end_tree(self.popen.pid, self._born, self._inodes, release_input)
        self._watcher.kill()
        self._watcher.wait()
        self._lifeline.close()


os.register_at_fork(after_in_child=reaper.scanner.reset)
