"""The check as a whole: its report, its errors, and what it leaves behind."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing

import pytest

from mcpdial import AuthError, ConfigError, Http, RequestTimeoutError, Stdio, TransportError, UnsupportedVersionError
from mcpdial._checker import check, opening
from mcpdial.auth import MemoryStore, OAuth
from mcpdial.testing import Server
from tests.auth.fakes import Person, Protected, Provider
from tests.checker.correct import tool
from tests.support import LEGACY, STATELESS, eventually, free_port
from tests.support.processes import exists
from tests.support.sockets import Listener


def outcome(report, rule):
    return next(each for each in report.rules if each.rule == rule)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(opening, "PROBE_WAIT", 0.2)


def test_the_report_as_json(correct):
    server = correct("json", STATELESS)
    server.amend("prompts/list", resultType=...)
    server.tools = [tool("files.read")]
    report = json.loads(json.dumps(check(server.target).to_dict()))
    assert (report["ok"], report["errors"], report["warnings"]) == (False, 1, 1)
    assert (report["server"], report["transport"]) == (server.target, "streamable-http")
    assert (report["eras"], report["versions"]) == (["stateless"], [STATELESS])
    assert report["refused"][LEGACY] == "initialize got error -32022 with HTTP 400"
    error = report["findings"][0]
    assert error["spec"] == "https://modelcontextprotocol.io/specification/2026-07-28/basic#result-responses"
    assert json.loads(error["request"])["method"] == "prompts/list"
    assert json.loads(error["message"])["result"]["prompts"][0]["name"] == "review"
    skipped = {"rule": "stdout-noise", "version": STATELESS, "status": "skipped", "reason": "it is about stdio"}
    assert skipped in report["rules"]


def test_warnings_alone_are_ok(correct):
    server = correct("json", STATELESS)
    server.tools = [tool("files.read")]
    report = check(server.target)
    assert report.ok and len(report.warnings) == 1
    assert not check(server.target, strict=True).ok


def test_an_ignored_rule_hides_only_its_own_findings(correct):
    server = correct("json", STATELESS)
    server.on("completion/complete", lambda request: request.error(-32601))
    server.amend("resources/read", resultType=...)  # which only the ignored rule's request brings out
    report = check(server.target, ignore=["declared-capability", "pagination"])
    assert [each.rule for each in report.findings] == ["result-type"]
    assert [outcome(report, rule).status for rule in ("declared-capability", "pagination")] == ["ignored", "passed"]


def test_what_a_client_meets_in_ordinary_use_comes_first(correct):
    server = correct("stdio", LEGACY)
    del server.guards["envelope"]
    server.tools = [tool("files.read"), tool("rows", inputSchema={})]
    server.on("prompts/get", lambda request: request.error(-32603))
    server.on("prompts/list", lambda request: request.emit(b"listing") or server.default(request))
    assert [(each.rule, each.severity, each.provoked) for each in check(server.target).findings] == [
        ("stdout-noise", "error", False),
        ("tool-schema", "error", False),
        ("provider-name", "warning", False),
        ("invalid-request", "error", True),
        ("unknown-prompt", "warning", True),
    ]


def test_a_tool_that_both_eras_list_is_reported_once(servers):
    server = Server("both")
    server.tool(name="bare")(lambda: "")
    report = check(servers.enter_context(server.serve_http()))
    assert [(each.rule, each.version) for each in report.findings] == [("tool-description", STATELESS)]
    assert [each.status for each in report.rules if each.rule == "tool-description"] == ["failed", "failed"]


def test_secrets_are_masked_and_control_characters_spelled_out(correct, caplog):
    server, secret = correct("stdio", STATELESS), 'hunter2"hunter2'
    server.tools = [tool(f"\x1b[2J\x9b {secret}")]
    server.on("prompts/list", lambda r: r.emit(f"\x1b[2Jkey {secret}".encode()) or server.default(r))
    report = check(Stdio(server.target.command, *server.target.args, env={"API_KEY": secret}))
    assert {each.rule for each in report.findings} == {"tool-name", "provider-name", "stdout-noise"}
    assert all("***" in each.message for each in report.findings)
    everything = "".join(f"{each.text}{each.message}{each.request}" for each in report.findings)
    assert not any(word in everything for word in ("hunter2", "\x1b", "\x9b"))
    assert caplog.messages == []


def test_the_targets_headers_go_with_every_request(correct, version):
    server = correct("json", version)
    check(Http(server.target, headers={"Authorization": "Bearer abcdefgh"}))
    assert {request.headers["Authorization"] for request in server.requests} == {"Bearer abcdefgh"}
    assert server.sessions == set()


def test_one_login_serves_the_whole_check(servers, version, monkeypatch):
    provider = servers.enter_context(closing(Provider()))
    server = servers.enter_context(closing(Protected(provider)))
    server.version, person = version, Person()
    monkeypatch.setattr("webbrowser.open", person)
    monkeypatch.setenv("BROWSER", "false")
    report = check(Http(server.url, auth=OAuth(store=MemoryStore())))
    assert version in report.checked and len(person.pages) == 1
    assert not any(token in json.dumps(report.to_dict()) for token in provider.access_tokens)


def test_no_reference_is_fetched(correct, servers):
    elsewhere = Listener(lambda *_: None)
    servers.callback(elsewhere.close)
    url, server = f"http://127.0.0.1:{elsewhere.port}/schema", correct("json", STATELESS)
    plain = {"type": "object", "properties": {"a": {"default": 1}}}
    server.tools = [tool(name.strip("$"), inputSchema={**plain, name: url}) for name in ("$ref", "$schema")]
    assert {each.rule for each in check(server.target).findings} == {"remote-ref", "schema-dialect"}
    assert elsewhere.connections == []


def test_findings_of_one_rule_are_limited(correct):
    server = correct("json", STATELESS)
    server.tools = [tool(f"tool.{number}") for number in range(100)]
    report = check(server.target)
    assert len(report.findings) == 25
    assert outcome(report, "provider-name").reason == "only the first 25 findings are listed"


def test_a_long_list_is_no_fault(correct):
    server, numbers = correct("json", STATELESS), map(str, itertools.count())
    server.on("tools/list", lambda _: {"tools": [tool(name := next(numbers))], "nextCursor": name})
    pagination = outcome(check(server.target, timeout=60), "pagination")
    assert (pagination.status, pagination.reason) == ("skipped", "tools/list was followed for 200 pages, and goes on")


@pytest.mark.parametrize(("status", "words"), [(403, "credentials"), (429, "busy")])
def test_a_request_that_is_turned_away_skips_its_rule(correct, status, words):
    server = correct("json", LEGACY)
    server.on("prompts/get", lambda request: request.http(status))
    report = check(server.target)
    assert report.findings == [] and words in outcome(report, "unknown-prompt").reason


def test_a_server_that_falls_silent_is_given_up_on(correct):
    server = correct("json", LEGACY)
    for method in ("ping", "tools/list", "resources/list", "prompts/list"):
        server.on(method, None)
    report = check(server.target, timeout=0.5)
    assert "ping" in {each.rule for each in report.errors}
    assert outcome(report, "unknown-method").reason == "the server has left 3 requests unanswered"


def test_a_server_that_ignores_the_probe_is_legacy(correct, impatient):
    server = correct("stdio", LEGACY)
    server.on("server/discover", None)
    report = check(server.target)
    assert (report.eras, report.findings) == (["legacy"], [])
    assert report.refused[STATELESS] == "server/discover got no answer"


def test_a_slow_start_does_not_hide_the_stateless_era(correct, impatient):
    server = correct("stdio", STATELESS)
    server.once("server/discover", lambda request: server.wait_for("initialize") and server.default(request))
    report = check(server.target)
    assert (report.eras, report.findings) == (["stateless"], [])


def test_messages_over_several_lines_are_a_finding_though_no_version_works(correct, impatient):
    server = correct("stdio", LEGACY)
    for method in ("server/discover", "initialize"):
        server.on(method, lambda r: r.emit(json.dumps({"jsonrpc": "2.0", "id": r.id, "result": {}}, indent=1).encode()))
    report = check(server.target, timeout=0.3, ignore=["json-rpc", "stdout-noise"])  # even so
    assert report.versions == [] and {each.rule for each in report.errors} == {"json-rpc", "stdout-noise"}


def test_one_version_alone(correct):
    server = correct("json", LEGACY)
    assert check(server.target, protocol_version=LEGACY).checked == [LEGACY]
    assert "server/discover" not in server.methods
    with pytest.raises(UnsupportedVersionError) as caught:
        check(server.target, protocol_version="2025-06-18")
    assert caught.value.server_versions == [LEGACY]


def test_no_version_in_common(correct):
    with pytest.raises(UnsupportedVersionError, match="2020-01-01"):
        check(correct("json", "2020-01-01").target)


@pytest.mark.parametrize("options", [{"protocol_version": "2020-01-01"}, {"timeout": 0}])
def test_bad_options(options):
    with pytest.raises(ConfigError):
        check(Stdio(sys.executable), **options)


def test_only_a_server_outside_the_program_can_be_checked():
    with pytest.raises(ConfigError, match="Stdio or Http"):
        check(Server("inside"))


def test_a_server_that_cannot_be_reached():
    with pytest.raises(TransportError, match="cannot reach"):
        check(f"http://127.0.0.1:{free_port()}/mcp")
    with pytest.raises(TransportError, match="not found"):
        check(Stdio("mcpdial-no-such-command"))
    with pytest.raises(TransportError, match="no key") as caught:
        check(Stdio(sys.executable, "-c", "raise SystemExit('no key')"))
    assert caught.value.exit_code == 1


@pytest.mark.parametrize(("status", "error"), [(401, AuthError), (404, TransportError), (200, TransportError)])
def test_a_url_that_does_not_serve(scripted, status, error):
    server = scripted("json")
    for method in ("server/discover", "initialize", "GET"):
        server.on(method, lambda request: request.http(status, b"<html>", {"Content-Type": "text/html"}))
    with pytest.raises(error) as caught:
        check(server.target)
    assert caught.value.status == status


def test_a_server_that_never_answers(scripted, transport):
    server = scripted(transport)
    server.on("server/discover", None)
    server.on("initialize", None)
    with pytest.raises(RequestTimeoutError, match="connect_timeout"):
        check(server.target, connect_timeout=0.3)


def test_nothing_is_left_behind(correct, version):
    server = correct("stdio", version)
    server.on("prompts/get", lambda request: request.cut())
    report = check(server.target)
    assert outcome(report, "invalid-request").status == "passed"  # on a new process
    assert server.listener.pids and not any(map(exists, server.listener.pids))
    eventually(lambda: not any(thread.name.startswith("mcpdial") for thread in threading.enumerate()))


def test_ctrl_c_ends_the_server(correct):
    server = correct("stdio", STATELESS)
    server.on("tools/list", None)
    program = "import sys, mcpdial._checker as c; c.check(c.Stdio(*sys.argv[1:]), timeout=100)"
    command = [sys.executable, "-c", program, server.target.command, *server.target.args]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        server.wait_for("tools/list")
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=20)[1].endswith("KeyboardInterrupt\n")
    eventually(lambda: not any(map(exists, server.listener.pids)))
