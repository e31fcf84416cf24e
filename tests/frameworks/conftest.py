import socket
import sys
from pathlib import Path

import pytest

from mcpdial import Client, Stdio
from tests.frameworks.drivers import DRIVERS

SERVER = str(Path(__file__).with_name("server.py"))


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    look_up, connect, attempts = socket.getaddrinfo, socket.socket.connect, []

    def check(host):
        if host != "127.0.0.1":
            attempts.append(host)
            raise OSError("The tests must not use the network.")

    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *rest, **named: check(host) or look_up(host, *rest, **named)
    )
    monkeypatch.setattr(socket.socket, "connect", lambda self, address: check(address[0]) or connect(self, address))
    yield
    assert attempts == []


@pytest.fixture(autouse=True)
def asyncio_debug():
    """Left off, since it makes the frameworks several times slower."""


@pytest.fixture(scope="module", params=DRIVERS, ids=lambda driver: type(driver).__name__)
def framework(request):
    return request.param


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """The server's program, arguments and environment."""
    return sys.executable, [SERVER], {"RUNS": str(tmp_path_factory.mktemp("server") / "runs")}


@pytest.fixture(scope="session")
def target(command):
    program, arguments, env = command
    return Stdio(program, *arguments, env=env)


@pytest.fixture(scope="session")
def client(target):
    with Client(target) as client:
        yield client


@pytest.fixture
def runs(command):
    """Gives what the server has run during this test."""
    (path := Path(command[2]["RUNS"])).write_text("")
    return lambda: path.read_text().split()
