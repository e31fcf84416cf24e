"""Tools, resources, prompts and completion, against the test server."""

import inspect
import pickle
from typing import Literal

import pytest

from mcpdial import (
    AsyncClient,
    Client,
    ConfigError,
    ImageContent,
    PromptMessage,
    ServerError,
    TextContent,
    ToolError,
    TransportError,
)
from mcpdial.testing import Context, Server
from tests.support.runtimes import BlockingProxy


@pytest.fixture(params=["in-process", "stdio", "json"])
def transport(request):
    return request.param


@pytest.fixture
def server(version):
    server = Server("shop", "3", versions=[version], instructions="Be kind.", page_size=2)

    @server.tool
    def add(a: int, b: int = 1) -> int:
        """Add."""
        return a + b

    @server.tool
    def fail() -> None:
        raise RuntimeError("out of stock")

    @server.tool(name="picture")
    async def draw(context: Context):
        return [TextContent(text=str(context.meta["com.example/x"])), ImageContent(data="AAE=", mime_type="image/png")]

    server.resource("shop://logo", name="logo", mimeType="image/png")(lambda: b"\x00\x01")

    @server.resource("shop://items/{kind}")
    def items(kind: Literal["pear", "plum", "fig"]) -> str:
        return f"all {kind}s"

    @server.prompt
    def order(count: int, kind: Literal["pear", "fig"] = "fig"):
        return [f"{count + 1} of {kind}", PromptMessage(role="assistant", content=TextContent(text="Yes"))]

    return server


def test_every_operation(connect, serve, server, version):
    client = connect(serve(server))
    assert (client.protocol_version, client.server_info.version, client.instructions) == (version, "3", "Be kind.")

    tools = client.list_tools()
    assert [tool.name for tool in tools] == ["add", "fail", "picture"]
    assert (tools[0].description, tools[0].input_schema["required"]) == ("Add.", ["a"])
    assert client.call_tool("add", {"a": 2}).text == "3"
    label, image = client.call_tool("picture", meta={"com.example/x": 7}).content
    assert (label.text, image.to_bytes(), image.mime_type) == ("7", b"\x00\x01", "image/png")

    (resource,), (template,) = client.list_resources(), client.list_resource_templates()
    assert client.read_resource(resource.uri).contents[0].to_bytes() == b"\x00\x01"
    assert client.read_resource("shop://items/fig").text == "all figs"

    (prompt,) = client.list_prompts()
    assert [(each.name, each.required) for each in prompt.arguments] == [("count", True), ("kind", False)]
    messages = client.get_prompt("order", {"count": "2"}).messages
    assert [(each.role, each.content.text) for each in messages] == [("user", "3 of fig"), ("assistant", "Yes")]

    for reference in (template, template.uri_template):
        assert client.complete(reference, "kind", "p").values == ["pear", "plum"]
    for reference in (prompt, "order", {"type": "ref/prompt", "name": "order"}):
        assert client.complete(reference, "kind", "f", context={"count": "1"}).completion.total == 1


def test_failures(connect, serve, server):
    client = connect(serve(server))
    failed = client.call_tool("fail")
    assert (failed.is_error, failed.text) == (True, "out of stock")
    with pytest.raises(ToolError, match="out of stock") as raised:
        failed.raise_for_error()
    assert pickle.loads(pickle.dumps(raised.value)).result == failed
    assert "Expected `int`" in client.call_tool("add", {"a": "two"}).text
    with pytest.raises(ServerError, match="Unknown resource") as caught:
        client.read_resource("shop://nothing")
    assert caught.value.code == (-32602 if client.protocol_version >= "2026" else -32002)
    copied = pickle.loads(pickle.dumps(caught.value))
    assert (copied.code, copied.data, str(copied)) == (caught.value.code, {"uri": "shop://nothing"}, str(caught.value))
    before = len(server.received)
    for wrong in (
        lambda: client.call_tool("add", [1]),
        lambda: client.get_prompt("order", {"count": 2}),
        lambda: client.call_tool("add", meta="x"),
        lambda: client.get_task(None),
        lambda: client.resume({}, {}),
    ):
        with pytest.raises(ConfigError):
            wrong()
    with pytest.raises(TypeError, match="timeot"):
        client.call_tool("add", timeot=1)
    assert len(server.received) == before


def test_connect_and_close_without_a_block(runtime, serve, server):
    client = BlockingProxy(runtime, runtime.client_type(serve(server)))
    client.close()
    for early in (lambda: client.call_tool("add"), lambda: client.real.server_info):
        with pytest.raises(TransportError, match="not connected"):
            early()
    for _ in range(2):
        assert client.connect() is client.connect() is client.real
        assert client.call_tool("add", {"a": 1}).text == "2"
        client.close()
        client.close()
        with pytest.raises(TransportError, match="closed"):
            client.list_tools()


def test_the_blocking_client_has_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) ^ public(AsyncClient) == {"close", "aclose"}
    for name, method in inspect.getmembers(Client, inspect.isfunction):
        if name in public(AsyncClient):
            assert not inspect.iscoroutinefunction(method)
            assert inspect.signature(method).parameters == inspect.signature(getattr(AsyncClient, name)).parameters
            assert method.__doc__ == getattr(AsyncClient, name).__doc__
