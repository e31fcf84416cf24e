"""Each rule fires on a server that has its fault and no other, and is quiet on one that has none."""

import itertools
import re
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from mcpdial import Stdio
from mcpdial._checker import check
from mcpdial._checker.rules import RULES
from mcpdial.testing.demo import demo
from tests.checker.correct import META, tool
from tests.support import LEGACY, STATELESS
from tests.support.scripted import notification

JUNE, MARCH, OLDEST = "2025-06-18", "2025-03-26", "2024-11-05"
UNKNOWN = "mcpdial/no-such-method"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"


class Case(NamedTuple):
    rule: str
    severity: str
    words: str
    spoil: object
    version: str = STATELESS
    transport: str = "stdio"
    also: tuple = ()
    """Rules that the same fault has to break as well."""


def on(method, handler):
    return lambda server: server.on(method, handler)


def amend(method, **members):
    return lambda server: server.amend(method, **members)


def refuse(method, code, status=200):
    return on(method, lambda request: request.error(code, status=status))


def guard(name, replacement=lambda request: None):
    return lambda server: server.guards.update({name: replacement})


def tools(*definitions):
    return lambda server: setattr(server, "tools", list(definitions))


def schema(**keywords):
    return tools(tool("odd", inputSchema={"type": "object", "properties": {}, **keywords}))


def argument(subschema, **keywords):
    return schema(properties={"a": subschema}, **keywords)


def many_tools(count):
    return tools(*(tool(f"tool{number}") for number in range(count)))


def before(method, frame):
    """Write something more, and then answer as usual."""
    return lambda server: server.on(method, lambda request: request.emit(frame) or server.default(request))


def envelope(method, change):
    def spoil(server):
        def answer(request):
            result = server.stamped(request, server.default(request))
            request.answer(change({"jsonrpc": "2.0", "id": request.id, "result": result}))

        server.on(method, answer)

    return spoil


def both(*spoils):
    return lambda server: [spoil(server) for spoil in spoils]


def undeclare(name):
    return lambda server: server.capabilities.pop(name)


def paged(pages, otherwise=lambda request: request.error(-32602)):
    return on("prompts/list", lambda request: pages.get(request.params.get("cursor")) or otherwise(request))


def page(name, cursor=None, **members):
    return {"prompts": [{"name": name}], **({} if cursor is None else {"nextCursor": cursor}), **members}


def endless(server):
    numbers = itertools.count()
    server.on(
        "prompts/list",
        lambda request: (
            request.error(-32602) if " " in request.params.get("cursor", "") else page("a", str(next(numbers)))
        ),
    )


def shuffling(server):
    server.tools = [tool("a"), tool("b")]
    server.on("tools/list", lambda _: server.tools.reverse() or {"tools": server.tools})


def echoing_version(server):
    server.on("initialize", lambda r: server.default(r) | {"protocolVersion": r.params["protocolVersion"]})


def odd_session_id(server):
    def handshake(request):
        result = server.default(request)
        server.sessions.add("a session")
        request.response_headers["Mcp-Session-Id"] = "a session"
        return result

    server.on("initialize", handshake)


def ignoring_header(name):
    def spoil(server):
        strict = server.guards["headers"]

        def lax(request):
            right = {"Mcp-Method": request.method, "MCP-Protocol-Version": request.meta[META + "protocolVersion"]}
            value = right.get(name) or request.params.get("name") or request.params.get("uri")
            del request.headers[name]
            if value:
                request.headers[name] = value
            return strict(request)

        server.guards["headers"] = lax

    return spoil


def unknown_version(*refusal):
    return guard("version", lambda request: request.meta[META + "protocolVersion"] != STATELESS and refusal)


def on_invalid(action):
    """The action comes in place of an answer."""

    def spoil(server):
        del server.guards["envelope"]
        server.on("ping", lambda request: {} if request.message["jsonrpc"] == "2.0" else action(request))

    return spoil


def same_origin_only(request):
    origin = request.headers["Origin"]
    return origin and origin != f"http://{request.headers['Host']}" and (-32600, "origin", None, 403)


def own_host_only(request):
    return not request.headers["Host"].startswith("127.0.0.1:") and (-32600, "host", None, 421)


LOG = notification("notifications/message", level="info", data="hello")
ROOTS = {"jsonrpc": "2.0", "id": "r", "method": "roots/list"}
HTTP, OLD_HTTP = (STATELESS, "json"), (LEGACY, "json")
HEADER = {"a": {"type": "number", "x-mcp-header": "A"}}

# fmt: off
CASES = [
    Case("json-rpc", "error", 'no "jsonrpc"', envelope("tools/list", lambda m: {"id": m["id"], "result": m["result"]})),
    Case("json-rpc", "error", "'1.0'", envelope("initialize", lambda m: m | {"jsonrpc": "1.0"}), *OLD_HTTP),
    Case("json-rpc", "error", "both", envelope("ping", lambda m: m | {"error": None}), LEGACY, "sse"),
    Case("json-rpc", "error", "array", envelope("ping", lambda m: [m]), LEGACY),
    Case("json-rpc", "error", "NaN", envelope("tools/list", lambda m: m | {"result": {"n": float("nan")}}),
         also=("declared-capability",)),
    Case("json-rpc", "error", "not JSON", before("tools/list", b"hello"), STATELESS, "sse"),
    Case("stdout-noise", "error", "to stdout", before("server/discover", b"Server running!")),
    Case("stdout-noise", "error", "to stdout", before("initialize", {"level": "info", "error": "none"}), OLDEST),
    Case("response-id", "error", "not its request's", envelope("tools/list", lambda m: m | {"id": str(m["id"])})),
    Case("response-id", "error", "not its request's", envelope("tools/list", lambda m: m | {"id": 0}), *HTTP),
    Case("response-id", "error", "notification", refuse("notifications/initialized", -32601), LEGACY),
    Case("response-id", "error", "no id", on(UNKNOWN, lambda r: r.answer(
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32601, "message": "?"}}))),
    Case("server-request", "error", "roots/list", before("tools/list", ROOTS)),
    Case("server-request", "error", "no capabilities", before("tools/list", ROOTS), LEGACY, "sse"),
    Case("server-request", "warning", "no capabilities", before("tools/list", ROOTS), MARCH),
    Case("log-message", "error", "log level", before("tools/list", LOG)),
    Case("log-message", "error", "declare", both(before("tools/list", LOG), undeclare("logging")), LEGACY),
    Case("error-code", "error", "earlier versions", refuse("completion/complete", -32002)),
    Case("error-code", "error", "reserved", refuse("completion/complete", -32050)),
    Case("ping", "error", "-32601", refuse("ping", -32601), LEGACY),
    Case("ping", "error", "not empty", on("ping", {"pong": True}), LEGACY),
    Case("invalid-request", "error", "a result", guard("envelope")),
    Case("invalid-request", "error", "a result", guard("envelope"), *OLD_HTTP),
    Case("invalid-request", "error", "exited with status 3", on_invalid(lambda request: request.cut()), LEGACY),
    Case("invalid-request", "warning", "no answer", on_invalid(lambda _: None), LEGACY),
    Case("invalid-request", "warning", "no answer", on_invalid(lambda request: request.http(202)), *OLD_HTTP),
    Case("invalid-request", "warning", "-32700", on_invalid(lambda request: request.error(-32700)), LEGACY),
    Case("invalid-request", "warning", "HTTP 400", on_invalid(lambda request: request.http(400)), *OLD_HTTP),
    Case("log-message", "warning", "declare", both(on_invalid(lambda r: r.emit(LOG) or r.error(-32600)),
         undeclare("logging")), LEGACY),
    Case("response-id", "warning", "not its request's", on_invalid(lambda request: request.answer(
        {"jsonrpc": "2.0", "id": "server-error", "error": {"code": -32600, "message": "?"}})), *OLD_HTTP),
    Case("unknown-method", "error", "-32602", refuse(UNKNOWN, -32602), OLDEST),
    Case("unknown-method", "error", "HTTP 404", refuse(UNKNOWN, -32601), *HTTP),
    Case("unknown-method", "error", "exited with status 3", on(UNKNOWN, lambda request: request.cut()), LEGACY),
    Case("required-meta", "error", "clientCapabilities", guard("meta")),
    Case("unknown-resource", "error", "a result", on("resources/read", {"contents": []})),
    Case("unknown-resource", "warning", "-32002", refuse("resources/read", -32603), LEGACY),
    Case("unknown-prompt", "warning", "-32602", refuse("prompts/get", -32603)),
    Case("unknown-version", "error", "a result", guard("version")),
    Case("unknown-version", "error", "data.supported", unknown_version(-32022)),
    Case("unknown-version", "error", "data.requested",
         unknown_version(-32022, "", {"supported": [STATELESS], "requested": "?"})),
    Case("unknown-version", "error", "HTTP 400",
         unknown_version(-32022, "", {"supported": [STATELESS], "requested": "2999-01-01"}, 200), *HTTP),
    Case("version-negotiation", "error", "does not exist", echoing_version, LEGACY),
    Case("supported-versions", "error", LEGACY, amend("server/discover", supportedVersions=[STATELESS, LEGACY])),
    Case("supported-versions", "error", "not among", amend("server/discover", supportedVersions=[])),
    Case("initialize-refusal", "warning", "naming", refuse("initialize", -32601)),
    Case("declared-capability", "error", "tools/list", refuse("tools/list", -32601)),
    Case("declared-capability", "warning", "prompts/list", refuse("prompts/list", -32603), LEGACY),
    Case("declared-capability", "error", "no answer", on("prompts/list", lambda request: request.cut()), LEGACY),
    Case("declared-capability", "error", "no answer", on("completion/complete", lambda request: request.cut())),
    Case("declared-capability", "warning", "completions", refuse("completion/complete", -32601)),
    Case("declared-capability", "warning", "logging", refuse("logging/setLevel", -32601), LEGACY),
    Case("declared-capability", "warning", "subscribe", refuse("resources/subscribe", -32601), *OLD_HTTP),
    Case("undeclared-capability", "error", "lists tools", undeclare("tools")),
    Case("subscription", "error", "-32601", refuse("subscriptions/listen", -32601), *HTTP),
    Case("subscription", "error", "subscriptionId", on("subscriptions/listen", lambda request: request.emit(
        notification("notifications/subscriptions/acknowledged", notifications={})))),
    Case("pagination", "warning", "repeats", paged({None: page("a", ""), "": page("b", "")})),
    Case("pagination", "warning", "own cursor", paged({None: page("a", "2")}), LEGACY),
    Case("pagination", "warning", "nothing new", endless, *HTTP),
    Case("invalid-cursor", "warning", "a result", paged({None: page("a", "2")}, lambda _: page("b"))),
    Case("tool-order", "warning", "order", shuffling),
    Case("tool-name", "warning", "'two words'", tools(tool("two words")), also=("provider-name",)),
    Case("tool-name", "warning", "128", tools(tool("a" * 129)), LEGACY, also=("provider-name",)),
    Case("tool-name", "warning", "2 tools", tools(tool("twin"), tool("twin"))),
    Case("tool-schema", "error", '"type": "object"', tools(tool("odd", inputSchema={}))),
    Case("tool-schema", "error", "outputSchema", tools(tool("odd", outputSchema={"type": "array"})), LEGACY),
    Case("tool-schema", "error", "/properties/a/type", schema(properties={"a": {"type": "int"}})),
    Case("tool-schema", "error", "not a valid", schema(properties={"a": {"type": "int"}}), OLDEST),
    Case("tool-schema", "error", "/$defs/gone", schema(properties={"a": {"$ref": "#/$defs/gone"}})),
    Case("tool-schema", "error", "items", schema(properties={"a": {"items": [{}]}}), LEGACY),
    Case("schema-dialect", "warning", "2020-12", schema(**{"$schema": "urn:example:dialect"})),
    Case("remote-ref", "warning", "other.json", schema(properties={"a": {"$ref": "other.json"}})),
    Case("x-mcp-header", "error", "not on a string", schema(properties=HEADER)),
    Case("required-property", "warning", "'ghost' at its root", schema(required=["ghost"])),
    Case("enum-type", "warning", "/properties/a", argument({"type": "string", "enum": ["1", 2]}), OLDEST),
    Case("default-value", "warning", "/properties/a", argument({"type": "integer", "default": "ten"})),
    Case("array-items", "warning", "/properties/a", argument({"type": ["array", "null"]})),
    Case("boolean-schema", "warning", "true at /properties/a", argument(True)),
    Case("boolean-schema", "warning", "outputSchema", tools(tool("odd", outputSchema={"properties": {"a": False}}))),
    Case("tool-description", "warning", "'odd'", tools(tool("odd", description=" "))),
    Case("provider-name", "warning", "'files.read'", tools(tool("files.read"))),
    Case("provider-name", "warning", "64", tools(tool("a" * 65)), OLDEST),
    Case("provider-schema", "warning", "anyOf at its root", argument({}, anyOf=[{"required": ["a"]}])),
    Case("provider-schema", "warning", "/properties/a/items", argument({"items": [{}]}, **{"$schema": DRAFT_7})),
    Case("provider-schema", "warning", "2020-12", argument({"items": [{}]}), JUNE),
    Case("provider-openai", "warning", "no properties", tools(tool("odd", inputSchema={"type": "object"}))),
    Case("provider-openai", "warning", "Unicode property", argument({"type": "string", "pattern": r"^\p{L}+$"})),
    Case("provider-openai", "warning", "129 tools", many_tools(129)),
    Case("provider-anthropic", "warning", "'$filter'", schema(properties={"$filter": {}})),
    Case("provider-gemini", "warning", "'exclusiveMinimum' at /properties/a", argument({"exclusiveMinimum": 0})),
    Case("provider-gemini", "warning", "513 tools", many_tools(513), also=("provider-openai",)),
    Case("result-shape", "error", "$.description", tools(tool("odd", description=None))),
    Case("result-shape", "error", "inputSchema", tools({"name": "odd", "description": "Odd."}), OLDEST),
    Case("result-shape", "error", "serverInfo", amend("initialize", serverInfo=...), LEGACY),
    Case("result-shape", "error", "nextCursor", amend("tools/list", nextCursor=2)),
    Case("result-shape", "error", 'no array "prompts"', amend("prompts/list", prompts=None)),
    Case("result-shape", "error", "$.capabilities.logging", lambda server: server.capabilities.update(logging=[])),
    Case("result-shape", "error", "not an object", on("logging/setLevel", lambda r: r.result(None)), LEGACY),
    Case("result-type", "error", "no resultType", amend("prompts/list", resultType=...)),
    Case("result-type", "error", "'input_required'", amend("tools/list", resultType="input_required")),
    Case("cache-hints", "error", "ttlMs", amend("server/discover", ttlMs=...)),
    Case("cache-hints", "error", "ttlMs", amend("tools/list", ttlMs=-1)),
    Case("cache-hints", "error", "cacheScope", amend("resources/read", cacheScope="shared")),
    Case("cache-hints", "error", "differ", paged({None: page("a", "2"), "2": page("b", cacheScope="public")})),
    Case("server-info", "warning", "serverInfo", amend("tools/list", _meta=...)),
    Case("server-info", "error", "version", amend("tools/list", _meta={META + "serverInfo": {"name": "a"}})),
    Case("header-validation", "error", "Mcp-Method", ignoring_header("Mcp-Method"), *HTTP),
    Case("header-validation", "error", "Mcp-Name", ignoring_header("Mcp-Name"), *HTTP),
    Case("header-validation", "error", "Base64", lambda server: setattr(server, "decode", lambda text: text), *HTTP),
    Case("version-header", "error", "differs", ignoring_header("MCP-Protocol-Version"), *HTTP),
    Case("version-header", "error", "with no MCP", ignoring_header("MCP-Protocol-Version"), *HTTP),
    Case("version-header", "error", "HTTP 400", guard("session"), JUNE, "json"),
    Case("origin", "error", "rebinding", guard("origin"), *HTTP),
    Case("origin", "error", "rebinding", guard("origin", same_origin_only), *OLD_HTTP),
    Case("origin", "error", "relies on browsers", guard("origin", own_host_only), *HTTP),
    Case("origin", "error", "not 403", guard("origin", lambda r: "Origin" in r.headers and (-32600,)), *OLD_HTTP),
    Case("session", "error", "deleted", on("DELETE", lambda request: request.http(200)), *OLD_HTTP),
    Case("session", "error", "visible ASCII", odd_session_id, *OLD_HTTP),
    Case("session", "warning", "no session id", guard(
        "session", lambda r: "Mcp-Session-Id" not in r.headers and (-32600, "", None, 500)), MARCH, "json"),
    Case("get-endpoint", "error", "HTTP 404", on("GET", lambda request: request.http(404)), *OLD_HTTP),
    Case("http-response", "error", "not 202", on("notifications/initialized", lambda r: r.http(200)), *OLD_HTTP),
    Case("http-response", "error", "text/plain", on("completion/complete", lambda request: request.http(
        200, b"{}", {"Content-Type": "text/plain"})), *HTTP, also=("declared-capability",)),
]

# What looks like a fault, and is none in that version.
ALLOWED = {
    "an explicit older dialect": (STATELESS, schema(**{"$schema": DRAFT_7})),
    "as many tools as any provider takes": (STATELESS, many_tools(128)),
    "an array as output": (STATELESS, tools(tool("rows", outputSchema={"type": "array"}))),
    "a local $ref": (STATELESS, schema(**{"$defs": {"a": {}}}, properties={"a": {"$ref": "#/$defs/a"}})),
    "a $ref that is data": (STATELESS, schema(properties={"a": {"enum": [{"$ref": "other.json"}]}})),
    "twin tools before there were rules": (JUNE, tools(tool("twin"), tool("twin"))),
    "x-mcp-header before it had a meaning": (LEGACY, schema(properties=HEADER)),
    "a batch where there are batches": (MARCH, envelope("ping", lambda message: [message])),
    "an empty cursor": (STATELESS, paged({None: page("a", ""), "": page("b")})),
    "a read that needs input": (STATELESS, amend("resources/read", resultType="input_required", ttlMs=...)),
    "no templates": (STATELESS, refuse("resources/templates/list", -32601)),
    "a ping from the server": (LEGACY, before("tools/list", {"jsonrpc": "2.0", "id": 1, "method": "ping"})),
    "a log message that was declared": (LEGACY, before("tools/list", LOG)),
}
# fmt: on


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.rule}-{case.transport}-{case.version}")
def test_a_fault_is_found(correct, case):
    server = correct(case.transport, case.version)
    case.spoil(server)
    report = check(server.target)
    assert {finding.rule for finding in report.findings} == {case.rule, *case.also}
    finding = next(each for each in report.findings if each.rule == case.rule and case.words in each.text)
    assert (finding.severity, finding.version) == (case.severity, case.version)
    assert finding.spec.startswith(f"https://modelcontextprotocol.io/specification/{case.version}/")
    assert {each.rule for each in report.rules if each.status == "failed"} == {case.rule, *case.also}
    assert "tools/call" not in server.methods


@pytest.mark.parametrize(("version", "change"), ALLOWED.values(), ids=ALLOWED)
def test_what_the_version_allows_is_not_reported(correct, version, change):
    server = correct("stdio", version)
    change(server)
    assert check(server.target).findings == []


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
@pytest.mark.parametrize("version", [STATELESS, LEGACY, JUNE, MARCH, OLDEST])
def test_a_correct_server_has_no_finding(correct, transport, version):
    report = check(correct(transport, version).target)
    assert (report.findings, report.versions, report.checked) == ([], [version], [version])
    assert [each.rule for each in report.rules] == [rule.name for rule in RULES]
    assert all(bool(each.reason) == (each.status == "skipped") for each in report.rules)


def test_rebinding_is_not_claimed_where_a_foreign_host_is_refused(correct, version):
    server = correct("json", version)
    server.guards["origin"] = own_host_only
    [finding] = check(server.target).findings
    assert "rebinding" not in finding.text and "HTTP 421" in finding.text


LINGERS = """
import sys, time
from mcpdial.testing import Server
Server("lingers", versions=[sys.argv[1]]).run_stdio()
time.sleep(60)
"""


def test_a_process_that_outlives_its_stdin():
    report = check(Stdio(sys.executable, "-c", LINGERS, STATELESS), protocol_version=STATELESS)
    assert [(each.rule, each.severity) for each in report.findings] == [("stdin-close", "warning")]
    assert report.exits_when_stdin_closes is False


def test_a_legacy_process_may_outlive_its_stdin():
    report = check(Stdio(sys.executable, "-c", LINGERS, LEGACY), protocol_version=LEGACY)
    assert "stdin-close" not in [each.rule for each in report.findings]
    assert report.exits_when_stdin_closes is False


@pytest.mark.parametrize("version", [None, JUNE, MARCH, OLDEST])
def test_the_demo_has_no_finding(transport, servers, version):
    stdio = Stdio(sys.executable, "-m", "mcpdial", "serve-demo")
    report = check(
        stdio if transport == "stdio" else servers.enter_context(demo.serve_http()), protocol_version=version
    )
    assert report.checked == ([version] if version else [STATELESS, LEGACY])
    assert report.versions == ([version] if version else [STATELESS, LEGACY, JUNE, MARCH, OLDEST])
    assert report.exits_when_stdin_closes is (True if transport == "stdio" else None)
    assert report.findings == []


def test_every_rule_has_a_case_and_a_row_in_the_manual():
    names = {rule.name for rule in RULES}
    assert {case.rule for case in CASES} | {"stdin-close"} == names
    manual = (Path(__file__).parents[2] / "docs" / "check.md").read_text()
    assert set(re.findall(r"^\| `([a-z-]+)` \| (?:error|warning)", manual, re.MULTILINE)) == names
