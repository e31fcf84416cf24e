"""Runs `mcpdial gateway` as a host does, in a home of its own."""

import json
import re
import sys
from pathlib import Path

import pytest

from mcpdial import Client, Http, Stdio
from mcpdial.auth import Bearer
from tests.cli.driver import PROGRAM, Command, server_argument
from tests.support import eventually

COUNTER = str(Path(__file__).with_name("counter.py"))
MARKS = "MCPDIAL_VIA"


def counter(*args, **more):
    """An entry of a configuration file."""
    return {"command": sys.executable, "args": [COUNTER, *args], **more}


def counter_argument(*args):
    return server_argument(Stdio(sys.executable, COUNTER, *args))


def tool_names(client):
    return {tool.name for tool in client.list_tools(fresh=True)}


def servers_of(client):
    return {name.partition("__")[0] for name in tool_names(client)}


class GatewayCommand(Command):
    def target(self, *words):
        return Stdio(PROGRAM, "gateway", *map(str, words), env=self.env, cwd=self.folder)

    def connect(self, *words, **options):
        return self.enter_context(Client(self.target(*words), **options))

    def serve(self, *words, port=0):
        """Gives its URL. `errors()` is then its stderr so far."""
        self._errors = self.home / "stderr"
        with self._errors.open("wb") as sink:
            self.process = process = self.start("gateway", *words, "--http", str(port), stderr=sink)
        self.callback(process.wait, 30)
        self.callback(process.terminate)

        def url():
            assert process.poll() is None, self.errors()
            return re.search(r" is at (\S+)", self.errors())

        return eventually(url, 60)[1]

    def errors(self):
        return self._errors.read_text()

    def wait_for_warning(self, text):
        eventually(lambda: text in self.errors(), 30)

    @property
    def token_file(self):
        return self.home / "data" / "mcpdial" / "gateway-token"

    def call_at(self, url, token=None, **options):
        token = token or self.token_file.read_text().strip()
        return self.enter_context(Client(Http(url, auth=Bearer(token)), **options))

    def log(self, name="log"):
        return [json.loads(line) for line in (self.folder / name).read_text().splitlines()]


@pytest.fixture(name="gateway")
def gateway_fixture(tmp_path, servers, monkeypatch):
    monkeypatch.delenv(MARKS, raising=False)
    with GatewayCommand(tmp_path) as command:
        yield command
