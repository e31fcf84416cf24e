"""A child process whose tree is held in a job object, on Windows.

The job kills its processes when its last handle closes, which also happens if the program dies.
"""

import re
import sys

from ..errors import ConfigError


def batch_command_line(shell: str, script: str, args: list[str]) -> str:
    """The line that runs a .cmd or .bat file so that cmd.exe leaves each argument as it is."""
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_quote_for_batch, [script, *args]))}"'


def _quote_for_batch(word: str) -> str:
    if "\n" in word or "\r" in word:
        raise ConfigError("An argument of a .cmd or .bat file cannot hold a line break.")
    word = re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""')
    # Quotes do not stop %NAME% from expanding, but an empty expansion after each percent sign does.
    return '"' + word.replace("%", "%%cd:~,%") + '"'


if sys.platform == "win32":
    import ctypes
    import os
    import struct
    import subprocess
    import time
    from asyncio import windows_utils
    from collections.abc import Callable
    from contextlib import suppress
    from ctypes import wintypes

    from .reaper import EXIT_GRACE, KILL_GRACE

    _CREATE_SUSPENDED = 0x4
    _KILL_ON_JOB_CLOSE = 0x2000
    _BASIC_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
    _LIMITS_SIZE = 144 if sys.maxsize > 2**32 else 112
    _LIMIT_FLAGS_OFFSET, _ACTIVE_PROCESSES_OFFSET = 16, 40

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = wintypes.HANDLE

    def _check(outcome: int) -> int:
        if not outcome:
            raise ctypes.WinError(ctypes.get_last_error())
        return outcome

    class WindowsTree:
        def __init__(self, executable: str, argv: list[str], env: dict[str, str], cwd: str | None) -> None:
            command: str | list[str] = [executable, *argv[1:]]
            if executable.lower().endswith((".cmd", ".bat")):
                shell = os.path.join(os.environ["SYSTEMROOT"], "System32", "cmd.exe")
                command = batch_command_line(shell, executable, argv[1:])
            pipe = subprocess.PIPE
            # Suspended, so that it starts no child before it is in the job.
            flags = _CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
            self.popen = windows_utils.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, creationflags=flags
            )
            process = wintypes.HANDLE(int(self.popen._handle))  # type: ignore[attr-defined]
            limits = ctypes.create_string_buffer(_LIMITS_SIZE)
            struct.pack_into("I", limits, _LIMIT_FLAGS_OFFSET, _KILL_ON_JOB_CLOSE)
            try:
                self._job = wintypes.HANDLE(_check(_kernel.CreateJobObjectW(None, None)))
                _check(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits)))
                _check(_kernel.AssignProcessToJobObject(self._job, process))
                _check(ctypes.WinDLL("ntdll").NtResumeProcess(process) == 0)
            except BaseException:
                self.popen.kill()
                raise

        def end(self, close_input: Callable[[], None]) -> None:
            """Blocks until the tree is gone."""
            close_input()
            with suppress(subprocess.TimeoutExpired):
                self.popen.wait(EXIT_GRACE)
            _kernel.TerminateJobObject(self._job, 1)
            deadline = time.monotonic() + KILL_GRACE
            while self._active_processes() and time.monotonic() < deadline:
                time.sleep(0.005)
            _kernel.CloseHandle(self._job)

        def _active_processes(self) -> int:
            counts = ctypes.create_string_buffer(48)
            _kernel.QueryInformationJobObject(self._job, _BASIC_ACCOUNTING, counts, len(counts), None)
            return int(struct.unpack_from("I", counts, _ACTIVE_PROCESSES_OFFSET)[0])
