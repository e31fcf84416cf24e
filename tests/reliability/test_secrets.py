"""Secrets stay put."""

import logging
import pickle
import re
import traceback
from urllib.parse import quote

import pytest

from mcpdial import Client, ConfigError, Http, McpError, Stdio, ToolError, TransportError
from mcpdial._secrets import MAX_PER_CLIENT, Secrets
from tests.support import LEGACY, free_port
from tests.support.processes import faulty_server
from tests.support.scripted import notification, text

# Every secret here holds this, so one search finds any of them.
MARK = "s3cr3t"


@pytest.fixture
def transport():
    return "json"


def told(error):
    """All that an error can show."""
    return "".join(traceback.format_exception(error)) + repr(error) + repr(vars(error))


def with_secrets(url):
    url = url.replace("//", f"//user:pw-{MARK}@") + f"?key=q%2F{MARK}"
    return Http(url, {"X-Api-Key": f"h/{MARK}+=", "X-Debug": "1"})


def test_a_failed_tool_that_quotes_a_secret(connect, stateless):
    stateless.on("tools/call", text(said := f"401 for h/{MARK}+=") | {"isError": True})
    result = connect(with_secrets(stateless.target)).call_tool("echo")
    with pytest.raises(ToolError, match=r"401 for \*\*\*$") as caught:
        result.raise_for_error()
    assert MARK not in repr(caught.value) and pickle.loads(pickle.dumps(caught.value)).result.text == said


def test_reprs_hold_no_secret():
    targets = [
        with_secrets("https://mcp.test/mcp"),
        Http(f"https://user:two {MARK}@mcp.test/?key=two {MARK}", proxy=f"http://user:{MARK}@proxy.test"),
        Stdio("server", "--api-key", MARK, f"TOKEN=t{MARK}", f"postgres://me:p{MARK}@db/x", env={"KEY": f"e{MARK}"}),
    ]
    for target in targets:
        assert MARK not in f"{target} {target!r} {Client(target)!r}"


@pytest.mark.parametrize(
    "make",
    [
        lambda: Http(f"ftp://user:{MARK}@mcp.test/?key={MARK}"),
        lambda: Http("https://mcp.test", {"X-Key": f"{MARK}\r\nHost: x"}),
        lambda: Http("https://mcp.test", {f"Authorization: {MARK}": ""}),
        lambda: Stdio("server", env={"KEY": f"{MARK}\0"}),
        lambda: Client(f"npx server --token {MARK}"),
    ],
)
def test_a_refused_target_does_not_show_its_secret(make):
    with pytest.raises(ConfigError) as caught:
        make()
    assert MARK not in told(caught.value)


def test_what_a_server_echoes_is_masked_in_errors_logs_and_traces(connect, script, caplog):
    caplog.set_level(logging.DEBUG)
    traced, shown = [], []

    def echo(request):
        key = request.headers["X-Api-Key"]
        spellings = [key, key.replace("/", "\\/"), quote(key, safe=""), request.headers["Authorization"].split()[1]]
        return f"debug=1 {request.path} {request.headers['X-Call']} {' '.join(spellings)}"

    failures = [
        lambda request: request.http(500, echo(request).encode()),
        lambda request: request.http(401, echo(request).encode()),
        lambda request: request.http(200, echo(request).encode()),
        lambda request: request.error(1, echo(request), {"sent": [echo(request)]}),
        lambda request: request.http(307, headers={"Location": f"http://127.0.0.1:1{request.path}"}),
        lambda request: (request.write(echo(request).encode() + b"\r\n\r\n"), request.cut()),
        lambda request: (
            request.emit(notification("notifications/message", level="error", data=echo(request))),
            request.end(),
        ),
    ]
    script.once("tools/call", *failures)
    client = connect(with_secrets(script.target), on_message=traced.append)
    for _ in failures:
        with pytest.raises(McpError) as caught:
            client.call_tool("echo", headers={"X-Call": f"call-{MARK}"})
        shown.append(told(caught.value))
    everything = f"{shown} {caplog.text} {traced}"
    assert "debug=1 /mcp?*** *** *** *** *** ***" in shown[0]
    assert re.findall(f".{{,80}}{MARK}", everything) == []
    assert script.requests[0].headers["Authorization"].split()[1] not in everything


def test_a_server_that_cannot_be_reached_is_named_without_its_secrets(connect):
    with pytest.raises(TransportError) as caught:
        connect(with_secrets(f"http://127.0.0.1:{free_port()}/mcp"))
    assert MARK not in told(caught.value)


def test_env_values_are_masked_in_stderr_and_noise_even_where_a_long_line_is_cut(connect, caplog):
    caplog.set_level(logging.DEBUG)
    client = connect(faulty_server(env={"KEY": f"{MARK}-{'k' * 40}", "DEBUG": "1", "LEVEL": "debug"}))
    code = """if True:
        line = 'DEBUG={DEBUG} {LEVEL} {KEY}\\n'.format_map(os.environ).encode()
        write(line), write(line, 2), write(b'x' * 480 + line[:-1] + b' ' * 9000 + b'\\n', 2), os._exit(1)
    """
    with pytest.raises(TransportError, match=r"DEBUG=1 debug \*\*\*") as caught:
        client.call_tool("run", {"code": code})
    assert MARK not in told(caught.value) + caplog.text


def test_nothing_follows_a_redirect_to_another_origin(connect, script, scripted):
    other = scripted("json")
    script.on("tools/call", lambda request: request.http(307, headers={"Location": other.target}))
    with pytest.raises(TransportError, match="another origin"):
        connect(with_secrets(script.target)).call_tool("echo")
    assert other.listener.connections == []


def test_a_result_is_never_masked(connect, script):
    script.on("tools/call", lambda request: text(request.headers["X-Api-Key"]))
    assert connect(with_secrets(script.target)).call_tool("echo").text == f"h/{MARK}+="


def test_a_url_to_visit_keeps_the_session_id_that_an_error_would_mask(connect, scripted):
    script, visited = scripted("json", LEGACY), []
    visit = {"mode": "url", "message": "Log in", "elicitationId": "1", "url": "https://mcp.test/?s=session-number-1"}
    script.once("tools/call", lambda request: request.error(-32042, data={"elicitations": [visit]}))

    def on_elicitation(params):
        visited.append(params.url)
        return {"action": "accept"}

    connect(script, on_elicitation=on_elicitation, url_elicitation=True).call_tool("echo")
    assert visited == [visit["url"]]


def test_short_and_plain_values_are_left_alone():
    plain = ["", "1", "true", "debug", "3.11.7", "UTF-8", "2025-11-25"]
    assert Secrets([*plain, "hunter2", "password"]).mask(f"{plain} hunter2 password") == f"{plain} *** ***"


def test_no_number_of_per_call_headers_pushes_a_token_out():
    secrets = Secrets()
    secrets.add(f"token-{MARK}")
    for number in range(MAX_PER_CLIENT * 2):
        secrets.add(f"request-{number}", "header")
    assert secrets.mask(f"token-{MARK} request-0 request-{number}") == "*** request-0 ***"


@pytest.mark.parametrize(
    "target",
    [
        Stdio("server", env={"HEADERS": '{"Authorization":"Bearer sk-0123456789","Version":"1"}'}),
        Stdio("server", env={"CONFIG": '[{"inner": "{\\"key\\": \\"sk-0123456789\\"}"}]'}),
        Stdio("server", env={"DATABASE": "Server=db;Password=sk-0123456789;Port=1"}),
        Stdio("server", "--config", '{"apiKey":"sk-0123456789"}'),
        Http("http://127.0.0.1:1", {"Cookie": "theme=dark; login=sk-0123456789"}),
    ],
)
def test_a_secret_inside_a_larger_value_is_masked(target):
    assert target.secrets().mask("Authorization: bad key sk-0123456789.") == "Authorization: bad key ***."
    assert "sk-0123456789" not in repr(target)
