"""Real server processes that misbehave, programs that use them, and ways to see who is still alive."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from mcpdial import Stdio

from . import STATELESS, eventually

ROOT = Path(__file__).parents[2]
FAULTY_SERVER = str(Path(__file__).with_name("faulty_server.py"))


def faulty_server(*faults, version=STATELESS, **options):
    """The target of tests/support/faulty_server.py, which lists the faults."""
    return Stdio(sys.executable, "-I", "-S", FAULTY_SERVER, version, *faults, **options)


def _is_alive_on_windows(pid):
    import _winapi

    try:
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
    except OSError:
        return False
    try:
        return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
    finally:
        _winapi.CloseHandle(handle)


def exists(pid):
    """Unlike `is_alive`, true of a process that has ended but that its parent has not collected. POSIX only."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def is_alive(pid):
    if sys.platform == "win32":
        return _is_alive_on_windows(pid)
    try:
        os.kill(pid, 0)
        # An orphan stays a zombie for ever in a container whose first process does not collect it.
        return not Path("/proc").is_dir() or Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2][1] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def is_asleep(pid):
    """Whether the main thread is blocked in a system call. Linux only."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2][1] == "S"


def living(pids):
    return [pid for pid in pids if is_alive(pid)]


def noted_pids(path, count, seconds=10):
    """The processes that the option `pids=PATH` has noted, once there are `count` of them."""
    eventually(lambda: path.exists() and len(path.read_text().split()) >= count, seconds)
    return [int(word) for word in path.read_text().split()]


def start_program(source, *args):
    """A user's program, with warnings as errors. It can import from `tests`."""
    # In debug mode asyncio warns of every step that a busy machine makes slow.
    quiet = "import logging; logging.getLogger('asyncio').setLevel('ERROR')"
    quick = "from tests.support.debug_mode import record_no_stacks; record_no_stacks()"
    source = "\n".join([quiet, quick, textwrap.dedent(source)])
    command = [sys.executable, "-W", "error", "-c", source, *map(str, args)]
    return subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def run_program(source, *args):
    """What it prints. It must succeed and say nothing on stderr."""
    with start_program(source, *args) as program:
        try:
            output, complaints = program.communicate(timeout=100)
        finally:
            program.kill()
    assert (program.returncode, complaints) == (0, ""), complaints
    return output
