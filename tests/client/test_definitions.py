"""Remembered tool definitions, and the headers that they ask for."""

from dataclasses import dataclass

import pytest

from mcpdial import OutputValidationError, ServerError, TransportError
from mcpdial.client.features import catalog
from tests.support.scripted import notification, text, tool


def calls(script):
    return [method.removeprefix("tools/") for method in script.methods if method.startswith("tools/")]


def test_a_call_is_one_request_once_the_tools_are_known(connect, script):
    client = connect(script)
    for job in [client.start("call_tool", "echo") for _ in range(5)]:
        job.result()
    client.call_tool("echo")
    assert calls(script) == ["list"] + ["call"] * 6


def test_the_users_own_listing_is_remembered(connect, script):
    client = connect(script)
    client.list_tools()
    client.call_tool("echo")
    assert calls(script) == ["list", "call"]


def test_definitions_are_refreshed_when_they_may_have_changed(connect, script):
    client = connect(script)
    client.call_tool("echo")
    change = notification("notifications/tools/list_changed")
    script.once("tools/call", lambda request: request.emit(change) or {})
    client.call_tool("echo")
    script.once("tools/call", lambda request: request.error(-32602, "Unknown tool: echo"))
    with pytest.raises(ServerError):
        client.call_tool("echo")
    client.call_tool("echo")
    script.tools = [tool("new")]
    client.call_tool("new")
    assert calls(script) == ["list", "call", "call", "list", "call", "list", "call", "list", "call"]


@pytest.mark.parametrize("transport", ["stdio"])
def test_definitions_are_refreshed_after_a_restart(connect, script):
    client = connect(script)
    script.once("tools/call", lambda request: request.cut())
    with pytest.raises(TransportError):
        client.call_tool("echo")
    client.call_tool("echo")
    assert calls(script) == ["list", "call", "list", "call"]


def test_an_unlisted_tool_is_called_anyway(connect, script):
    client = connect(script)
    assert [client.call_tool("hidden").text for _ in range(3)] == ["ok"] * 3
    assert calls(script) == ["list", "call", "call", "call"]


@pytest.mark.parametrize("listing", [lambda request: request.error(-32603), {"tools": 5}])
def test_a_failed_listing_does_not_block_a_call(connect, script, listing, caplog):
    script.on("tools/list", listing)
    client = connect(script)
    assert [client.call_tool("echo").text for _ in range(2)] == ["ok"] * 2
    assert calls(script) == ["list", "call", "call"]
    assert caplog.text.count("Results are not checked") == 1


def test_a_result_waits_for_a_slow_listing(connect, script, monkeypatch):
    monkeypatch.setattr(catalog, "LISTING_WAIT", 0.01)
    script.tools = [tool("echo", outputSchema={"type": "string"})]
    script.on("tools/list", lambda request: script.wait_for("tools/call").finished.wait(10) and script.default(request))
    script.on("tools/call", {"structuredContent": 5})
    with pytest.raises(OutputValidationError, match="not of type"):
        connect(script).call_tool("echo")


def test_a_result_that_cannot_be_checked_in_time_comes_with_the_error(connect, script):
    script.on("tools/list", lambda request: None)
    client = connect(script)
    for limit in ("timeout", "max_time"):
        with pytest.raises(OutputValidationError, match=f"too slow to list its tools.*raise {limit}") as caught:
            client.call_tool("echo", **{limit: 0.6})
        assert caught.value.result.text == "ok"
    script.seen("tools/list")[0].result({"tools": script.tools})
    assert client.call_tool("echo").text == "ok"
    assert calls(script) == ["list", "call", "call", "call"]


@pytest.mark.parametrize("transport", ["json"])
def test_one_failed_listing_lets_no_result_through_unchecked(connect, script):
    script.tools = [tool("echo", outputSchema={"type": "string"})]
    script.once("tools/list", lambda request: request.http(500))
    with pytest.raises(OutputValidationError, match="no structuredContent"):
        connect(script).call_tool("echo")


def test_a_failed_validation_lists_again_and_never_calls_again(connect, script):
    script.tools = [tool("echo", outputSchema={"type": "string"})]
    script.on("tools/call", {"structuredContent": 5})
    client = connect(script)
    with pytest.raises(OutputValidationError, match="not of type") as caught:
        client.call_tool("echo")
    assert caught.value.result.structured_content == 5
    script.tools = [tool("echo", outputSchema={"type": "integer"})]
    assert client.call_tool("echo").structured_content == 5
    assert calls(script) == ["list", "call", "list", "call", "list"]


def mirroring(**properties):
    return tool("echo", inputSchema={"type": "object", "properties": properties})


def header(name, kind="string"):
    return {"type": kind, "x-mcp-header": name}


def mirrored(request):
    return {name: value for name, value in request.headers.items() if name.startswith("Mcp-Param-")}


@dataclass
class Place:
    city: str


@pytest.mark.parametrize("transport", ["json"])
def test_arguments_are_mirrored_into_headers(connect, stateless):
    place = {"type": "object", "properties": {"city": header("City")}}
    stateless.tools = [mirroring(n=header("N", "integer"), on=header("On", "boolean"), no=header("No"), place=place)]
    client = connect(stateless)
    client.call_tool("echo", {"n": -7, "on": False, "no": None, "place": Place("Zürich")}, headers={"X-Call": "1"})
    client.call_tool("echo")
    first, second = stateless.seen("tools/call")
    assert mirrored(first) == {
        "Mcp-Param-N": "-7",
        "Mcp-Param-On": "false",
        "Mcp-Param-City": "=?base64?WsO8cmljaA==?=",
    }
    assert (first.headers["X-Call"], second.headers["X-Call"], mirrored(second)) == ("1", None, {})


def test_tools_with_invalid_annotations_are_dropped_where_headers_are_sent(connect, script, caplog):
    script.tools = [tool("good"), mirroring(a=header("A", "number"))]
    names = [each.name for each in connect(script).list_tools()]
    if script.is_http and script.is_stateless:
        assert names == ["good"]
        assert "dropping 'echo'" in caplog.text
    else:
        assert names == ["good", "echo"]


@pytest.mark.parametrize("transport", ["json"])
def test_a_header_mismatch_lists_again_and_retries_once(connect, stateless):
    client = connect(stateless)
    client.call_tool("echo")
    stateless.tools = [mirroring(a=header("A"))]
    stateless.on("tools/call", lambda request: {} if mirrored(request) else request.error(-32020, status=400))
    client.call_tool("echo", {"a": "x"})
    assert calls(stateless) == ["list", "call", "call", "list", "call"]
    with pytest.raises(ServerError, match="-32020"):
        client.call_tool("echo")
    assert calls(stateless)[5:] == ["call", "list", "call"]


def test_a_legacy_servers_own_32020_is_not_retried(connect, legacy):
    legacy.on("tools/call", lambda request: request.error(-32020))
    with pytest.raises(ServerError):
        connect(legacy).call_tool("echo")
    assert calls(legacy) == ["list", "call"]


def test_a_header_mismatch_repeats_only_its_own_round(connect, stateless):
    first = {"resultType": "input_required", "requestState": "halfway"}
    stateless.once("tools/call", first, lambda request: request.error(-32020, status=400))
    assert connect(stateless).call_tool("echo").text == "ok"
    assert [each.params.get("requestState") for each in stateless.seen("tools/call")] == [None, "halfway", "halfway"]


def test_only_an_unknown_tool_among_failures_lists_again(connect, script):
    client = connect(script)
    for reason in ("Error executing tool echo: file not found", "Tool echo not found", "last"):
        script.once("tools/call", text(reason) | {"isError": True})
        client.call_tool("echo")
    assert calls(script) == ["list", "call", "call", "list", "call"]


def test_a_result_is_judged_by_the_schema_that_its_own_caller_is_shown(connect, script):
    def tenant(request):
        return request.meta.get("tenant", "nobody")

    script.on("tools/list", lambda request: {"tools": [tool("echo", outputSchema={"const": tenant(request)})]})
    script.on("tools/call", lambda request: {"structuredContent": tenant(request)})
    client = connect(script)
    jobs = {name: client.start("call_tool", "echo", meta={"tenant": name}) for name in "abc"}
    assert [job.result().structured_content for job in jobs.values()] == list(jobs)
