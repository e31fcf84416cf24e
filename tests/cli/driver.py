"""Runs the installed command, through pipes or on a pseudo-terminal, in a home of its own."""

import json
import os
import re
import select
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest

from mcpdial import Stdio
from tests.support import save

PROGRAM = str(Path(sys.executable).with_name("mcpdial"))
PATIENCE = 60


def server_argument(server):
    """The SERVER argument for a target, a URL or a scripted server."""
    target = getattr(server, "target", server)
    return f"stdio:{shlex.join([target.command, *target.args])}" if isinstance(target, Stdio) else str(target)


class CommandResult:
    def __init__(self, status, data, err):
        self.status, self.data, self.err = status, data, err.decode()
        assert "Traceback" not in self.err, self.err

    @property
    def out(self):
        return self.data.decode()

    @property
    def json(self):
        return json.loads(self.data)

    @property
    def events(self):
        """The lines of stderr, under --json."""
        return [json.loads(line) for line in self.err.splitlines()]


class Command(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.home, self.folder = folder / "home", folder / "project"
        self.home.mkdir()
        self.folder.mkdir()
        self.env = {
            "PATH": f"{Path(PROGRAM).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_DATA_HOME": str(self.home / "data"),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "PYTHONWARNINGS": "error",
        }
        if sys.platform == "win32":
            self.env |= {
                "SYSTEMROOT": os.environ["SYSTEMROOT"],
                "USERPROFILE": self.env["HOME"],
                "WIN_PD_OVERRIDE_APPDATA": self.env["XDG_CONFIG_HOME"],
                "WIN_PD_OVERRIDE_LOCAL_APPDATA": self.env["XDG_DATA_HOME"],
            }

    def __call__(self, *words, status=0, stdin=None):
        """Without `stdin` it gets a pipe that stays open, so a command that waits for input fails its test."""
        reader, writer = os.pipe()
        with open(reader, "rb") as silent, open(writer, "wb"):
            process = self.start(*words, stdin=silent if stdin is None else subprocess.PIPE)
            return self.finish(process, status, stdin)

    def start(self, *words, wrapper=(), **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        process = subprocess.Popen(
            [*wrapper, PROGRAM, *map(server_argument, words)], env=self.env, cwd=self.folder, **streams
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def finish(self, process, status=0, stdin=None):
        out, err = process.communicate(stdin, PATIENCE)
        outcome = CommandResult(process.returncode, out, err)
        assert outcome.status == status, outcome.err
        return outcome

    def configure(self, path=".mcp.json", **servers):
        file = self.folder / path
        file.parent.mkdir(parents=True, exist_ok=True)
        return save(file, json.dumps({"mcpServers": servers}))

    def terminal(self, *words, **streams):
        return Terminal(self, words, streams)


@contextmanager
def stopping(command):
    """Stops the servers that the block has left started."""
    try:
        yield
    finally:
        for each in command("servers", "--json").json["started"]:
            command("stop", each["name"])


# Makes the terminal the controlling one, so that Ctrl-C is a signal.
_ADOPT = "import os, sys; os.close(os.open(os.ttyname(2), os.O_RDWR)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    """80 columns wide. `raw` is all that was written to it, and `text` is that without colours."""

    def __init__(self, command, words, streams):
        termios = pytest.importorskip("termios")
        self._master, slave = os.openpty()
        command.callback(os.close, self._master)
        termios.tcsetwinsize(slave, (24, 80))
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave) | streams
        self.process = command.start(*words, wrapper=[sys.executable, "-Sc", _ADOPT], start_new_session=True, **streams)
        os.close(slave)
        self._data, self._seen = bytearray(), 0

    @property
    def raw(self):
        return self._data.decode(errors="replace").replace("\r\n", "\n")

    @property
    def text(self):
        return re.sub(r"\x1b\[\d+m", "", self.raw)

    @property
    def lines(self):
        """What is left on the screen."""
        return [line.rpartition("\r\x1b[K")[2] for line in self.text.removesuffix("\n").split("\n")]

    def _read(self, deadline):
        assert select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0], self.raw
        with suppress(OSError):
            self._data += (chunk := os.read(self._master, 1 << 16))
            return bool(chunk)
        return False

    def answer(self, question, keys):
        deadline = time.monotonic() + PATIENCE
        while (at := self.text.find(question, self._seen)) < 0:
            assert self._read(deadline), self.raw
        self._seen = at + len(question)
        os.write(self._master, keys.encode())
        return self

    def finish(self, status=0):
        deadline = time.monotonic() + PATIENCE
        while self._read(deadline):
            pass
        assert self.process.wait(PATIENCE) == status and "Traceback" not in self.raw, self.raw
        return self
