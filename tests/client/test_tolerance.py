"""Inside a valid envelope, the client takes what real servers send."""

import json

import pytest

from mcpdial import InvalidMessageError, ProtocolError, TextContent, UnknownContent
from mcpdial.client.features import paging
from tests.support.scripted import text, tool


def test_nulls_are_absent_and_extras_are_kept(connect, script):
    listed = tool("echo", description=None, outputSchema=None, annotations={"readOnlyHint": None, "x": 1}, extra=[1])
    answer = {"content": None, "isError": None, "structuredContent": None, "_meta": None, "resultType": None, "x": 2}
    script.on("tools/list", {"tools": [listed], "nextCursor": None, "ttlMs": None})
    script.once("tools/call", answer, {})
    client = connect(script)
    (found,) = client.list_tools()
    assert (found.description, found.annotations.read_only_hint, found.to_dict()) == (None, None, listed)
    for sent in (answer, {}):
        result = client.call_tool("echo")
        assert (result.content, result.is_error, result.text, result.to_dict()) == ([], False, "", sent)


def test_an_unknown_block_is_kept_raw(connect, script):
    blocks = [{"type": "hologram", "depth": 3}, {"type": "text", "text": "a"}, {"type": "text"}, *text("b")["content"]]
    script.on("tools/call", {"content": blocks})
    result = connect(script).call_tool("echo")
    assert [type(block) for block in result.content] == [UnknownContent, TextContent, UnknownContent, TextContent]
    assert (result.content[0].type, result.content[0].to_dict(), result.text) == ("hologram", blocks[0], "a\nb")


def test_a_malformed_result_is_named(connect, script):
    script.once("tools/call", {"content": "words"}, lambda request: request.result([1]))
    client = connect(script)
    with pytest.raises(ProtocolError, match=r"malformed.*\$\.content"):
        client.call_tool("echo")
    with pytest.raises(ProtocolError, match="not an object"):
        client.call_tool("echo")


def test_a_malformed_tool_is_dropped_with_a_warning(connect, script, caplog):
    script.tools = [tool("a"), tool("crooked\x1b[2J", inputSchema="none"), {"title": "nameless"}, 7, tool("b")]
    assert [each.name for each in connect(script).list_tools()] == ["a", "b"]
    warnings = [record.getMessage() for record in caplog.records if record.name == "mcpdial"]
    assert len(warnings) == 3
    assert "crooked" in warnings[0]
    assert "\x1b" not in warnings[0]


def test_an_id_may_come_back_as_text_but_not_as_true(connect, stateless):
    def as_true_then_text(request):
        assert request.id == 1
        if not stateless.is_http:
            request.answer({"jsonrpc": "2.0", "id": True, "error": {"code": -32020, "message": "wrong"}})
        request.answer({"jsonrpc": "2.0", "id": "1", "result": stateless.default(request)})

    stateless.once("server/discover", as_true_then_text)
    assert connect(stateless).server_info.name == "scripted"
    if stateless.is_http:
        stateless.once("server/discover", lambda request: request.answer({"jsonrpc": "2.0", "id": True, "result": {}}))
        with pytest.raises(InvalidMessageError):
            connect(stateless, protocol_version=stateless.version)


def page(names, cursor=None):
    return {"tools": [tool(name) for name in names], "nextCursor": cursor, "ttlMs": 60_000}


@pytest.mark.parametrize(
    ("pages", "cursors"),
    [
        ([page("a", ""), page("", "\ud83d"), page("bc")], [None, "", "\ud83d"]),
        ([page("a", "x"), page("bc", "x"), page("bc", "x")], [None, "x", "x"]),
        ([page("a", "x"), page("b", "x"), page("bc", "x"), page("", "x")], [None, "x", "x", "x"]),
        ([page("a", "x"), page("b", "y"), page("c", "x"), page("b", "y")], [None, "x", "y", "x"]),
    ],
    ids=["empty and opaque", "repeated", "repeated with news", "circular"],
)
def test_cursors(connect, script, pages, cursors):
    script.once("tools/list", *pages)
    assert [each.name for each in connect(script).list_tools()] == ["a", "b", "c"]
    assert [request.params.get("cursor") for request in script.seen("tools/list")] == cursors


def test_endless_pages_are_an_error(connect, script, monkeypatch):
    monkeypatch.setattr(paging, "MAX_PAGES", 30)
    script.on("tools/list", lambda request: page([f"t{request.id}"], str(request.id)))
    with pytest.raises(ProtocolError, match="more than 30 pages"):
        connect(script).list_tools()
    with pytest.raises(ProtocolError, match="max_message_size"):
        connect(script, max_message_size=500).list_tools()


def test_half_an_emoji_is_delivered_printable(connect, script):
    script.on("tools/call", text("cut \ud83d, whole 😀, and \\ud83d") | {"structuredContent": {"\udc00": ["\ud83d"]}})
    result = connect(script).call_tool("echo")
    assert result.text == "cut \ufffd, whole 😀, and \\ud83d"
    assert result.structured_content == {"\ufffd": ["\ufffd"]}
    script.on("tools/call", {"structuredContent": {"nextCursor": "\ud83d"}})
    assert connect(script).call_tool("echo").structured_content == {"nextCursor": "\ufffd"}


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_an_unreadable_answer_fails_its_call_at_once(connect, script):
    client = connect(script)
    causes = {b"NaN": "NaN", b"-Infinity": "Infinity", b'"caf\xe9"': "not UTF-8", b"[" * 500_000: "too deeply"}
    for value, cause in causes.items():
        for layout in (
            b'{"jsonrpc":"2.0","id":%(id)d,"result":{"id":99,"x":%(value)b}}',
            b'{"result":{"x":%(value)b,"id":99},"jsonrpc":"2.0","id":%(id)d}',
        ):
            fields = {b"value": value}
            script.once("tools/call", lambda r, f=fields, layout=layout: r.answer(layout % (f | {b"id": r.id})))
            with pytest.raises(InvalidMessageError, match=cause):
                client.call_tool("echo")
    assert client.call_tool("echo").text == "ok"


def test_a_byte_order_mark_is_skipped(connect, script):
    def marked(request):
        request.answer(json.dumps({"jsonrpc": "2.0", "id": request.id, "result": text("é")}).encode("utf-8-sig"))

    script.on("tools/call", marked)
    assert connect(script).call_tool("echo").text == "é"
