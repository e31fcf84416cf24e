"""Released third-party servers, and one call that each of them can answer."""

import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mcpdial import Stdio
from tests import peers
from tests.support import LEGACY, STATELESS, eventually, free_port

HERE = Path(__file__).parent


@contextmanager
def listening(command, port, **options):
    """Run a command until the block ends, which starts once the port takes connections."""

    def is_up():
        assert process.poll() is None, f"{command} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, **options) as process:
        try:
            eventually(is_up, 60)
            yield process
        finally:
            process.terminate()
            try:
                process.wait(3)
            except subprocess.TimeoutExpired:
                process.kill()


class Server(NamedTuple):
    command: list
    version: str
    call: tuple
    """A tool, its arguments, and something that its result says."""
    path: str | None = None
    """Set for HTTP servers, which take their port from PORT."""

    @contextmanager
    def start(self, folder):
        if self.path is None:
            subprocess.run(["git", "init", "--quiet", folder], check=True)
            yield Stdio(*self.command, cwd=folder, env={"MEMORY_FILE_PATH": str(folder / "memory.jsonl")})
        else:
            port = free_port()
            with listening(self.command, port, env=os.environ | {"PORT": str(port)}, cwd=folder):
                yield f"http://127.0.0.1:{port}{self.path}"


EVERYTHING = peers.node_program("server-everything")
SDK_2 = [peers.program("mcp2"), str(HERE / "sdk2_server.py")]
SDK_1 = [peers.program("mcp1.30"), str(HERE / "sdk1_server.py")]
SUM = ("get-sum", {"a": 2, "b": 3}, "5")
TIME = ("get_current_time", {"timezone": "Asia/Tokyo"}, "+09:00")


def time_server(environment):
    return [peers.program(environment, "mcp-server-time"), "--local-timezone", "UTC"]


SERVERS = {
    "everything-stdio": Server([*EVERYTHING, "stdio"], LEGACY, SUM),
    "everything-http": Server([*EVERYTHING, "streamableHttp"], LEGACY, SUM, "/mcp"),
    "everything-sse": Server([*EVERYTHING, "sse"], LEGACY, SUM, "/sse"),
    "filesystem": Server(
        [*peers.node_program("server-filesystem"), "."], LEGACY, ("list_directory", {"path": "."}, ".git")
    ),
    "memory": Server(peers.node_program("server-memory"), LEGACY, ("read_graph", {}, "entities")),
    "time": Server(time_server("mcp2"), STATELESS, TIME),
    "git": Server([peers.program("mcp2", "mcp-server-git")], STATELESS, ("git_status", {"repo_path": "."}, "status")),
    "sdk2-stdio": Server(SDK_2, STATELESS, SUM),
    "sdk2-http": Server(SDK_2, STATELESS, SUM, "/mcp"),
    "sdk1.30-stdio": Server(SDK_1, LEGACY, SUM),
    "sdk1.30-http": Server(SDK_1, LEGACY, SUM, "/mcp"),
    "time-sdk1.9": Server(time_server("mcp1.9"), "2025-03-26", TIME),
    "time-sdk1.6": Server(time_server("mcp1.6"), "2024-11-05", TIME),
}
