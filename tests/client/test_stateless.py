"""The lifecycle of 2026-07-28."""

import base64
import pickle

import pytest

import mcpdial
from mcpdial import CapabilityError, ConfigError, Http, ProtocolError, Stdio, UnsupportedVersionError
from tests.support import LEGACY, STATELESS
from tests.support.scripted import text

PREFIX = "io.modelcontextprotocol/"
ASK = {"method": "elicitation/create", "params": {"message": "Name?", "requestedSchema": {"type": "object"}}}


def refuse_version(*supported):
    return lambda request: request.error(-32022, data={"supported": supported, "requested": "?"}, status=400)


def use(client, script):
    script.on("resources/read", {"contents": []})
    script.on("prompts/get", {"messages": []})
    script.on("x/y", {})
    client.call_tool("echo")
    client.read_resource("file:///a")
    client.get_prompt("hello")
    client.discover()
    client.request("x/y")


def test_there_is_no_handshake_and_every_request_says_who_asks(connect, stateless):
    client = connect(stateless)
    use(client, stateless)
    client.close()
    assert [request.method for request in stateless.requests] == [
        *("server/discover", "tools/list", "tools/call", "resources/read", "prompts/get", "server/discover", "x/y")
    ]
    for request in stateless.requests:
        assert {key: value for key, value in request.meta.items() if key != "progressToken"} == {
            PREFIX + "protocolVersion": STATELESS,
            PREFIX + "clientInfo": {"name": "mcpdial", "version": mcpdial.__version__},
            PREFIX + "clientCapabilities": {},
        }


@pytest.mark.parametrize(
    ("options", "declared"),
    [
        ({"on_elicitation": print}, {"elicitation": {}}),
        ({"on_sampling": print, "roots": []}, {"sampling": {}, "roots": {}}),
        (
            {"on_elicitation": print, "url_elicitation": True, "on_sampling": print, "sampling_tools": True},
            {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}},
        ),
        ({"extensions": {"com.example/x": {"a": 1}}}, {"extensions": {"com.example/x": {"a": 1}}}),
    ],
)
def test_capabilities_reflect_the_handlers(connect, stateless, options, declared):
    connect(stateless, client_info={"name": "mine", "version": "2"}, **options).call_tool("echo")
    for request in stateless.requests:
        assert request.meta[PREFIX + "clientCapabilities"] == declared
        assert request.meta[PREFIX + "clientInfo"] == {"name": "mine", "version": "2"}


@pytest.mark.parametrize("transport", ["json"])
def test_headers_mirror_the_body_whatever_the_user_sets(connect, stateless):
    meddling = {"mcp-protocol-version": "1999-01-01", "MCP-METHOD": "x", "Mcp-Name": "x", "X-Mine": "kept"}
    client = connect(Http(stateless.target, meddling))
    use(client, stateless)
    client.call_tool("echo", headers=meddling, meta={PREFIX + "protocolVersion": "1999-01-01"})
    for request in stateless.requests:
        assert request.headers.get_all("MCP-Protocol-Version") == [request.meta[PREFIX + "protocolVersion"]]
        assert request.headers["MCP-Protocol-Version"] == STATELESS
        assert request.headers.get_all("Mcp-Method") == [request.method]
        assert request.headers["Mcp-Name"] == request.params.get("name", request.params.get("uri"))
        assert request.headers["X-Mine"] == "kept"
    for name in ("größe", " padded", "a\r\nX-Injected: 1", "=?base64?x?="):
        client.call_tool(name)
        encoded = base64.b64encode(name.encode()).decode()
        assert stateless.seen("tools/call")[-1].headers["Mcp-Name"] == f"=?base64?{encoded}?="


def test_one_target_serves_clients_of_any_version(connect, serve):
    from mcpdial.testing.demo import demo

    target = serve(demo)
    target = pickle.loads(pickle.dumps(Http(target) if isinstance(target, str) else target))
    for version in (STATELESS, "2025-06-18"):
        client = connect(target, protocol_version=version)
        assert (client.protocol_version, client.call_tool("add", {"a": 1, "b": 2}).text) == (version, "3")
    for make in (
        lambda: Http("http://localhost", protocol_version=LEGACY),
        lambda: Stdio("x", protocol_version=LEGACY),
    ):
        with pytest.raises(TypeError):
            make()


def test_the_log_level_goes_with_every_request(connect, stateless):
    use(connect(stateless, log_level="notice"), stateless)
    assert {request.meta[PREFIX + "logLevel"] for request in stateless.requests} == {"notice"}


def test_on_a_legacy_server_the_log_level_is_set_once(connect, legacy):
    connect(legacy).call_tool("echo")
    assert not legacy.seen("logging/setLevel")
    connect(legacy, log_level="notice").call_tool("echo")
    assert [request.params for request in legacy.seen("logging/setLevel")] == [{"level": "notice"}]
    assert all(set(request.meta) == {"progressToken"} for request in legacy.seen("tools/call"))


def test_result_types(connect, stateless):
    stateless.once("tools/call", text("bare"), text("typed") | {"resultType": "complete"}, {"resultType": "partial"})
    stateless.on("prompts/get", {"resultType": "task", "taskId": "1", "status": "working"})
    client = connect(stateless)
    assert [client.call_tool("echo").text for _ in range(2)] == ["bare", "typed"]
    with pytest.raises(ProtocolError, match="resultType 'partial'"):
        client.call_tool("echo")
    with pytest.raises(ProtocolError, match="resultType 'task'"):
        client.get_prompt("hello")


def test_input_rounds_echo_the_state_exactly_under_new_ids(connect, stateless):
    state = ' {"a":  1} é \ud83d'
    stateless.once(
        "tools/call",
        {"resultType": "input_required", "inputRequests": {"first": ASK}, "requestState": state},
        {"resultType": "input_required", "requestState": ""},
        {"resultType": "input_required", "inputRequests": {"last": ASK}},
    )
    client = connect(stateless, on_elicitation=lambda params: {"action": "decline"})
    assert client.call_tool("echo", {"x": 1}).text == "ok"
    rounds = stateless.seen("tools/call")
    assert len({request.id for request in rounds}) == 4
    assert [{key: value for key, value in each.params.items() if key != "_meta"} for each in rounds] == [
        {"name": "echo", "arguments": {"x": 1}, **more}
        for more in (
            {},
            {"inputResponses": {"first": {"action": "decline"}}, "requestState": state},
            {"requestState": ""},
            {"inputResponses": {"last": {"action": "decline"}}},
        )
    ]


def test_input_rounds_are_bounded(connect, stateless):
    stateless.on("tools/call", {"resultType": "input_required", "inputRequests": {"again": ASK}})
    with pytest.raises(ProtocolError, match="after 16 rounds"):
        connect(stateless, on_elicitation=lambda params: {"action": "cancel"}).call_tool("echo")
    assert len(stateless.seen("tools/call")) == 17


@pytest.mark.parametrize("method", ["server/discover", "tools/call"])
def test_a_refused_version_is_retried_once(connect, stateless, method):
    stateless.once(method, refuse_version("2099-01-01", STATELESS, LEGACY))
    assert connect(stateless).call_tool("echo").text == "ok"
    assert len(stateless.seen(method)) == 2
    stateless.on(method, refuse_version(STATELESS))
    with pytest.raises(UnsupportedVersionError):
        connect(stateless).call_tool("echo")
    assert len(stateless.seen(method)) == 4


@pytest.mark.parametrize("pinned", ["auto", STATELESS])
@pytest.mark.parametrize("method", ["server/discover", "tools/call"])
def test_a_refusal_that_names_a_legacy_version_leads_to_its_handshake(connect, scripted, transport, method, pinned):
    script = scripted(transport, "2025-06-18")
    script.on("server/discover", {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}})
    script.once(method, refuse_version("2024-11-05", "2025-06-18", "2099-01-01"))
    client = connect(script, protocol_version=pinned)
    assert client.call_tool("echo").text == "ok"
    assert client.protocol_version == script.seen("initialize")[0].params["protocolVersion"] == "2025-06-18"
    assert PREFIX + "protocolVersion" not in script.seen("tools/call")[-1].meta


@pytest.mark.parametrize("pinned", [LEGACY, "2099-01-01"])
def test_a_refusal_can_lead_to_the_stateless_version(connect, stateless, pinned):
    assert connect(stateless, protocol_version=pinned).protocol_version == STATELESS


@pytest.mark.parametrize("method", ["server/discover", "tools/call"])
def test_no_common_version(connect, stateless, method):
    stateless.on(method, refuse_version("2099-01-01", "2098-01-01"))
    with pytest.raises(UnsupportedVersionError, match=r"2026-07-28, 2025-11-25.*2099-01-01, 2098-01-01") as caught:
        connect(stateless).call_tool("echo")
    assert caught.value.server_versions == ["2099-01-01", "2098-01-01"]
    assert caught.value.client_versions[0] == STATELESS
    assert len(stateless.seen(method)) == 1
    assert not stateless.seen("initialize")


def test_what_the_server_declared_guards_the_operations(connect, script):
    script.capabilities = {"resources": {}, "tools": None, "com.example": {"x": 1}}
    client = connect(script)
    assert (client.server_info.name, client.instructions) == ("scripted", None)
    assert client.server_capabilities.resources
    assert client.server_capabilities.tools is None
    assert client.discover().capabilities.to_dict()["com.example"] == {"x": 1}
    assert client.discover().supported_versions == [script.version]
    guarded = [
        client.list_tools,
        client.list_prompts,
        client.list_skills,
        lambda: client.call_tool("echo"),
        lambda: client.get_prompt("hello"),
        lambda: client.complete("hello", "name"),
    ]
    if not script.is_stateless:
        guarded += [lambda: client.subscribe_resource("a:b"), lambda: client.set_logging_level("info")]
    for operation in guarded:
        with pytest.raises(CapabilityError):
            operation()
    assert client.request("tools/list") == {"tools": script.tools}
    assert set(script.methods[:-1]) <= {"server/discover", "initialize", "notifications/initialized"}


def test_discover_refreshes_the_guards(connect, stateless):
    stateless.capabilities = {}
    client = connect(stateless)
    stateless.capabilities = {"tools": {}}
    client.discover()
    assert client.call_tool("echo").text == "ok"


LEGACY_ONLY = [
    ("ping", (), "ping", {}),
    ("set_logging_level", ("error",), "logging/setLevel", {"level": "error"}),
    ("subscribe_resource", ("a:b",), "resources/subscribe", {"uri": "a:b"}),
    ("unsubscribe_resource", ("a:b",), "resources/unsubscribe", {"uri": "a:b"}),
    ("send_progress", ("t", 0, 2), "notifications/progress", {"progressToken": "t", "progress": 0, "total": 2}),
    ("send_roots_list_changed", (), "notifications/roots/list_changed", {}),
]


def test_legacy_only_operations_say_what_to_use_instead(connect, stateless):
    client = connect(stateless)
    for name, arguments, _, _ in LEGACY_ONLY:
        with pytest.raises(ProtocolError, match=r"does not exist in protocol version 2026-07-28\. Use .* instead"):
            getattr(client, name)(*arguments)
    client.list_tools()
    assert stateless.methods == ["server/discover", "tools/list"]


def test_legacy_only_operations_work_on_a_legacy_server(connect, legacy):
    client = connect(legacy)
    for name, arguments, method, params in LEGACY_ONLY:
        assert getattr(client, name)(*arguments) is None
        assert legacy.wait_for(method).params == params


@pytest.mark.parametrize(
    "options",
    [
        {"protocol_version": "latest"},
        {"log_level": "verbose"},
        {"timeout": 0},
        {"timeout": None},
        {"on_log": "print"},
        {"cache_size": None},
        {"client_info": {"version": "1"}},
        {"roots": 5},
    ],
    ids=str,
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(ConfigError):
        mcpdial.Client("http://localhost", **options)
