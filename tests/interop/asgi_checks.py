"""Tests that run in the environment of the library that LIBRARY names. test_asgi.py starts them."""

import os

import pytest
from fastapi import FastAPI

from mcpdial import Asgi, Client, ConfigError, TransportError
from mcpdial.auth import Bearer
from mcpdial.testing import record, replay
from tests.interop.asgi_apps import build
from tests.support import LEGACY, STATELESS
from tests.support.runtimes import BlockingProxy

LIBRARY = os.environ["LIBRARY"]
ADA = {"on_elicitation": lambda params: {"action": "accept", "content": {"name": "Ada"}}}


def mounted(inner):
    app = FastAPI(lifespan=lambda app: inner.router.lifespan_context(inner))
    app.mount("/tools", inner)
    return Asgi(app, "/tools/mcp")


@pytest.mark.parametrize("wrap", [lambda app: app, mounted], ids=["bare", "mounted"])
def test_a_whole_conversation(runtime, connect, version, wrap, tmp_path):
    def converse(target):
        client = connect(target, protocol_version="auto" if version == STATELESS else version, timeout=20, **ADA)
        assert client.protocol_version == (LEGACY if LIBRARY == "mcp1.30" else version)
        assert client.call_tool("add", {"a": 2, "b": 3}).text == "5"
        assert client.call_tool("work", on_progress=lambda step: events.append("seen")).text == "done"
        assert client.call_tool("greet").text == "Ada"
        ann = BlockingProxy(runtime, client.for_user("ann", auth=Bearer("t0ken-of-ann")))
        said = ann.call_tool("whoami").text
        client.close()
        return said

    events = []
    with record(wrap(build(LIBRARY, events)[1]()), tmp_path / "peer.json") as target:
        assert converse(target) == "Bearer t0ken-of-ann"
    assert events.count("up") == events.count("down") > 0
    assert "__SECRET_" in converse(replay(tmp_path / "peer.json"))


def test_a_hub(open_hub):
    hub = open_hub({name: build(LIBRARY, [])[1]() for name in "ab"})
    assert [hub.call_tool(f"{name}__add", {"a": 2, "b": 3}).text for name in "ab"] == ["5", "5"]


def test_one_client_after_another(connect):
    app = build(LIBRARY, [])[1]()
    with Asgi(app) as target:
        for _ in range(2):
            connect(target).close()
    if LIBRARY == "fastmcp":
        connect(app)
    else:
        with pytest.raises(TransportError, match=r"only be called once.*`with Asgi\(app\) as target:`"):
            connect(app)


def test_the_old_sse_application(connect):
    server, make_app = build(LIBRARY, [])
    app = make_app(transport="sse") if LIBRARY == "fastmcp" else server.sse_app()
    assert connect(Asgi(app, "/sse"), **ADA).call_tool("greet").text == "Ada"


def test_the_server_itself_is_refused_with_advice():
    with pytest.raises(ConfigError, match=r"streamable_http_app\(\).*http_app\(\)"):
        Client(build(LIBRARY, [])[0])
