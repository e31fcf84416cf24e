"""A child process whose tree is held in a job object, on Windows.

The job kills its processes when its last handle closes, which also happens if the program dies.
"""

import os
import re
import sys

from ...errors import ConfigError


def which(command: str, path: str | None) -> str | None:
    """Find a program through PATHEXT.

    `shutil.which` looks in the current folder first, and in some versions finds the shell script `npx` that
    lies beside `npx.cmd`.
    """
    endings = [each.lower() for each in (os.environ.get("PATHEXT") or ".COM;.EXE;.BAT;.CMD").split(";") if each]
    names = [command] if command.lower().endswith(tuple(endings)) else [command + ending for ending in endings]
    folders = [""] if os.path.dirname(command) else [each.strip('"') for each in (path or "").split(";") if each]
    return next(filter(os.path.isfile, (os.path.join(folder, name) for folder in folders for name in names)), None)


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
        """The process, and its job."""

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
            self._job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
            try:
                _check(self._job.value or 0)
                _check(_kernel.SetInformationJobObject(self._job, _EXTENDED_LIMITS, limits, len(limits)))
                _check(_kernel.AssignProcessToJobObject(self._job, process))
                if status := ctypes.WinDLL("ntdll").NtResumeProcess(process):
                    raise OSError(f"it could not be resumed (status {status & 0xFFFFFFFF:#x})")
            except BaseException:
                self.popen.kill()
                _kernel.CloseHandle(self._job)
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
