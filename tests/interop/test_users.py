"""Many users of the official SDK's server, which ties each legacy session to whoever opened it."""

import os

import pytest

from mcpdial import Http
from tests import peers
from tests.interop.servers import HERE, listening
from tests.support import free_port
from tests.users.concurrent_users import run_concurrent_users, shared_options

# Its lists, schemas and instructions are the same for everyone.
UNMARKED = ("list_things", "get_a_wrong_result", "discover", "listen", "define_tools")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("expired")
    command = [peers.program("mcp2"), HERE / "sdk2_users_server.py"]
    with listening(command, port, env=os.environ | {"PORT": str(port)}, cwd=folder):
        yield f"http://127.0.0.1:{port}/mcp", folder


@pytest.mark.parametrize("way", ["function", "header", "view"])
@pytest.mark.parametrize("through", ["client", "hub"])
def test_nothing_crosses(runtime, open_hub, connect, server, version, through, way):
    url, expired = server
    for token in expired.iterdir():
        token.unlink()
    auth, options = shared_options(way)
    target, options = Http(url, auth=auth), options | {"protocol_version": version}
    source = connect(target, **options) if through == "client" else open_hub({"s": target}, **options)
    faults, done = run_concurrent_users(
        runtime, source.real, way, lambda token: (expired / token).touch(), seed=way, without=UNMARKED
    )
    assert faults == []
    assert {"result", "form", "resource", "model's result"} <= set(done)
