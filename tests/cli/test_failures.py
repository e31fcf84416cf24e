"""Each exit status, and the options for reaching and observing a server."""

import os
import re
import sys

import pytest
import trustme

from mcpdial import Stdio
from mcpdial.cli import failures
from mcpdial.errors import McpError, Option
from tests.support import LEGACY, STATELESS, free_port
from tests.support.scripted import notification, text
from tests.support.tls import secure


@pytest.mark.parametrize(
    ("status", "kind", "handler"),
    [
        (1, "ToolError", text("No.") | {"isError": True}),
        (3, "TransportError", lambda request: request.cut()),
        (4, "ServerError", lambda request: request.error(-32603, "No.", {"why": 1})),
        (4, "InvalidMessageError", lambda request: request.answer({"id": request.id, "result": {}})),
        (5, "AuthError", lambda request: request.http(401)),
        (6, "RequestTimeoutError", lambda request: None),
    ],
)
def test_exit_statuses(mcpdial, scripted, status, kind, handler):
    server = scripted("json")
    server.on("tools/call", handler)
    words = ("call", server, "echo", *(["--timeout", "2", "--connect-timeout", "60"] if status == 6 else []))
    run = mcpdial(*words, status=status)
    assert run.out == "" and run.err.startswith("mcpdial: ")
    run = mcpdial(*words, "--json", status=status)
    (event,) = run.events
    assert (event["error"]["type"], event["error"]["exitStatus"]) == (kind, status)
    assert run.json == handler if status == 1 else run.out == ""
    if kind == "ServerError":
        assert (event["error"]["code"], event["error"]["data"]) == (-32603, {"why": 1})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lsit", "demo"], "Did you mean 'list'?"),
        (["--trace", "list", "demo"], "The command comes first"),
        (["call", "demo", "add", '{"a": "x=hunter2"}'], "put --args before it"),
        (["call", "demo", "add", "--first", "2"], "NAME=VALUE"),
        (["call", "demo", "greet", "--answer", "hunter2"], "--answer takes"),
        (["list", "demo", "--root", "missing"], "does not exist"),
        (["call", "demo"], "Missing argument 'TOOL'"),
        (["list", "dmeo"], "Did you mean 'demo'?"),
        (["list", "python server.py --token hunter2"], "There is no server 'python'."),
        (["list", "stdio:python", "server.py"], "goes in quotes"),
        (["list", "stdio:"], "A command line must follow"),
        (["list", "stdio:a 'b"], "No closing quotation"),
        (["list", "demo", "--timeout", "0"], "--timeout"),
        (["list", "demo", "-H", "A: b"], "--header is for an HTTP server"),
        (["list", "demo", "-e", "UNSET"], "'UNSET', which is not set"),
        (["list", "it", "--config", "missing.json"], "missing.json"),
        (["login", "demo"], "Only an HTTP server has a login"),
    ],
)
def test_usage(mcpdial, words, message):
    run = mcpdial(*words, status=2)
    assert message in run.err and "hunter2" not in run.err and run.out == ""


def test_a_header_without_a_colon(mcpdial, scripted):
    run = mcpdial("list", scripted("json"), "-H", "hunter2", status=2)
    assert "with a colon" in run.err and "hunter2" not in run.err


def test_usage_as_json(mcpdial):
    assert mcpdial("call", "--json", status=2).events[0]["error"]["type"] == "UsageError"


def test_a_server_that_cannot_start(mcpdial):
    assert "no-such-program" in mcpdial("list", "stdio:no-such-program", status=3).err
    dying = Stdio(sys.executable, "-c", "raise SystemExit('no data' + 'base')")
    error = mcpdial("list", dying, "--json", status=3).events[-1]["error"]
    assert (error["serverExitCode"], error["serverStderr"]) == (1, "no database")


def test_timeout_bounds_start_up_too(mcpdial):
    silent = Stdio(sys.executable, "-c", "import sys; sys.stdin.read()")
    assert "raise --connect-timeout" in mcpdial("list", silent, "--timeout", "0.2", status=6).err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (Option("max_message_size"), "No. Pass --max-message-size. Later."),
        (Option("assume_pkce", True), "No. Pass --assume-pkce. Later."),
        (Option("offline_access", False), "No. Pass --no-offline-access. Later."),
        (Option("validate_output", False), "No. Pass --no-validate. Later."),
        (Option("issuer", "https://a.example"), "No. Pass --issuer 'https://a.example'. Later."),
        (Option("trusted_hosts", ["a.example"]), "No. Pass --trusted-host 'a.example'. Later."),
        (Option("params", {"audience": "..."}), "No. Pass --param audience=.... Later."),
        (Option("auth"), "No. Check the credentials you gave. Later."),
        (Option("retry", True), "No. Later."),
    ],
)
def test_a_hint_names_the_flag(option, message):
    error = McpError("No.").with_hint("Pass ", option, ".").with_hint("Later.")
    assert failures.message_of(error) == message


def test_advice_is_in_the_words_of_the_command_line(mcpdial):
    assert "'stdio:COMMAND" in mcpdial("list", "stdio:'python server.py'", status=3).err
    assert "Stdio(" not in mcpdial("list", "http://", status=2).err


@pytest.mark.parametrize("words", [["--help"], ["list", "demo"], ["call", "demo", "echo", "text=" + "a" * 100_000]])
def test_a_closed_pipe(mcpdial, words):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as stdout:
        assert mcpdial.finish(mcpdial.start(*words, stdout=stdout), 141).err == ""


def test_closed_streams(mcpdial):
    closing = ["sh", "-c", 'exec "$@" <&- >&-', "sh"]
    mcpdial.env["PYTHONWARNINGS"] = "ignore::ResourceWarning"
    assert mcpdial.finish(mcpdial.start("call", "demo", "echo", "--file", "text=-", wrapper=closing)).err == ""


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk(mcpdial):
    with open("/dev/full", "wb") as stdout:
        assert "No space left" in mcpdial.finish(mcpdial.start("list", "demo", stdout=stdout), 2).err


def test_off_a_terminal_a_question_is_not_waited_on(mcpdial, version):
    run = mcpdial.start("call", "demo", "greet", "--protocol-version", version, stdin=-1)
    assert run.wait(60) == 4
    assert b"--answer" in run.stderr.read()


def test_headers_are_sent_and_masked_in_the_trace(mcpdial, scripted):
    server = scripted("json")
    server.on("tools/call", lambda request: text(request.headers["X-Key"]))
    run = mcpdial("call", server, "echo", "-H", "X-Key: open:sesame1", "--trace")
    assert run.out == "open:sesame1" and "sesame" not in run.err
    lines = run.err.splitlines()
    assert [line.split()[1] for line in lines] == [*">><<"] * len(server.requests)
    assert "> POST http" in lines[-3] and "[X-Key: ***]" in lines[-3] and "< HTTP 200 to POST" in lines[-2]
    assert re.fullmatch(r'\d+\.\d{3} < \(\d+\.\d ms\) \{"jsonrpc".*"text":"\*\*\*".*', lines[-1])


def test_trace_as_json(mcpdial):
    traced = [each["trace"] for each in mcpdial("list", "demo", "--trace", "--json").events]
    asked, answered = sorted(traced, key=lambda each: each["seconds"])[-2:]
    assert (asked["direction"], asked["message"]["method"]) == ("sent", "tools/list")
    assert answered["tookSeconds"] == pytest.approx(answered["seconds"] - asked["seconds"], abs=1e-5)


def test_the_trace_has_each_http_status_and_no_credential(mcpdial, scripted):
    server = scripted("json", LEGACY)
    refusal = {"WWW-Authenticate": 'Bearer error="invalid_token"', "Set-Cookie": "a=sesame2", "X-Token": "sesame3"}
    server.on("tools/call", lambda request: request.http(401, b"", refusal))
    words = ("-H", "Authorization: Bearer sesame1", "-H", "X-Pin: 4711", "--trace", "--json")
    run = mcpdial("call", server.target + "?key=sesame4", "echo", *words, status=5)
    heads = [each["http"] for each in run.events if "http" in each]
    assert {200, 202, 401} <= {each.get("status") for each in heads}
    assert {each["headers"]["X-Pin"] for each in heads if "url" in each} == {"***"}
    assert "invalid_token" in run.err and "sesame" not in run.err and "session-number" not in run.err


def test_the_trace_is_in_order_and_has_every_stray_line(mcpdial, server):
    def call(request):
        for step in range(50):
            request.emit(b"step %d" % step)
            request.emit(notification("notifications/other", step=step))
        return text("ok")

    server.on("tools/call", call)
    events = [next(iter(each.values())) for each in mcpdial("call", server, "echo", "--trace", "--json").events]
    times = [each["seconds"] for each in events]
    *steps, last = [each["message"] for each in events if each.get("source") != "mcpdial"][-101:]
    assert times == sorted(times) and last["result"] == text("ok")
    assert [each.rpartition(": ")[2] for each in steps[::2]] == [f"step {n}" for n in range(50)]
    assert [each["params"]["step"] for each in steps[1::2]] == list(range(50))


@pytest.mark.parametrize("words", [["--trace"], ["--log-level", "error"]])
def test_stderr_is_shown_from_the_first_line_to_the_last(mcpdial, words):
    target = Stdio("sh", "-c", "echo open this $0 >&2; mcpdial serve-demo; printf good$1 >&2", "URL", "bye")
    said = mcpdial("info", target, *words).err
    assert "open this URL" in said and "goodbye" in said


def test_a_crash_keeps_its_indentation(mcpdial):
    dying = Stdio("sh", "-c", r'printf "Error:\n  File x\n\tat y\n" >&2')
    assert "\nError:\n  File x\n\tat y\n" in mcpdial("list", dying, status=3).err


def test_an_internal_error_comes_with_stderr_and_a_hint(mcpdial, scripted):
    code = """if True:
        import json, sys
        for line in sys.stdin:
            request = json.loads(line)
            answer = {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {}}}
            if request["method"] != "server/discover":
                print("  the real", "cause", file=sys.stderr, flush=True)
                answer = {"error": {"code": int(request["method"]), "message": "No"}}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
    """
    words = ("request", Stdio(sys.executable, "-c", code), "--")
    said = mcpdial(*words, "-32603", status=4).err
    assert "The fault is inside the server.\nIts last lines on stderr:\n  the real cause" in said
    assert "real cause" in mcpdial(*words, "0", status=4).err
    assert "real cause" not in mcpdial(*words, "-32602", status=4).err
    remote = scripted("json")
    remote.on("tools/call", lambda request: request.error(-32603, "No", {"trace": 7}))
    said = mcpdial("call", remote, "echo", status=4).err
    assert '{"trace":7}' in said and "Its own log" in said


def test_a_failed_connection_is_told_in_plain_words(mcpdial, scripted):
    place, server = f"127.0.0.1:{free_port()}", scripted("json")
    assert f"server: {place} refused the connection. Check" in mcpdial("list", f"http://{place}/mcp", status=3).err
    server.on("tools/list", lambda request: request.cut())
    assert re.search("came: (the server closed it|connection reset by peer)\n", mcpdial("list", server, status=3).err)
    url = mcpdial.start("serve-demo", "--http", "0").stdout.readline().decode().strip()
    assert "does not speak TLS" in mcpdial("list", url.replace("http:", "https:"), status=3).err


def test_env(mcpdial):
    mcpdial.env |= {"MINE": "b", "PRIVATE": "c"}
    target = Stdio("sh", "-c", 'echo "$GIVEN,$MINE,$PRIVATE" > seen; exec mcpdial serve-demo')
    mcpdial("info", target, "--env", "GIVEN=a=1", "-e", "MINE")
    assert (mcpdial.folder / "seen").read_text() == "a=1,b,\n"


def test_logs_come_when_asked_for(mcpdial, version):
    target = Stdio("sh", "-c", "echo warming $0 >&2; exec mcpdial serve-demo", "up")
    words = ("call", target, "wait", "seconds=0", "--protocol-version", version)
    assert mcpdial(*words).err == ""
    run = mcpdial(*words, "--log-level", "debug")
    assert run.out == "Done." and re.search("server info: .*Waiting for 0 s", run.err) and "warming up" in run.err


def test_a_warning_is_json_too(mcpdial, legacy):
    warning = notification("notifications/message", level="warning", data="Low on figs")
    legacy.on("tools/call", lambda request: request.emit(warning) or text("ok"))
    (event,) = mcpdial("call", legacy, "echo", "--json").events
    assert event["log"]["level"] == "warning" and "Low on figs" in event["log"]["message"]


def test_tls(mcpdial, scripted):
    authority = trustme.CA()
    own = authority.issue_cert("me")
    authority.cert_pem.write_to_path(mcpdial.folder / "ca.pem")
    own.cert_chain_pems[0].write_to_path(mcpdial.folder / "me.pem")
    own.private_key_pem.write_to_path(mcpdial.folder / "me.key")
    url = secure(scripted("json"), authority)
    assert "--cacert FILE" in mcpdial("list", url, status=3).err
    mcpdial("list", url, "--cacert", "ca.pem")
    mcpdial("list", url, "--insecure")
    url = secure(scripted("json"), authority, wants_certificate=True)
    mcpdial("list", url, "--cacert", "ca.pem", status=3)
    mcpdial("list", url, "--cacert", "ca.pem", "--cert", "me.pem", "--key", "me.key")


def test_an_error_as_json_holds_no_secret(mcpdial, scripted):
    server = scripted("json")
    server.on("tools/call", lambda request: request.error(-32603, key := request.headers["X-Key"], {"key": key}))
    run = mcpdial("call", server, "echo", "-H", "X-Key: open-sesame-1", "--json", status=4)
    assert "sesame" not in run.err and run.events[0]["error"]["data"] == {"key": "***"}
    dying = Stdio("sh", "-c", 'echo "bad key $KEY" >&2')
    run = mcpdial("list", dying, "-e", "KEY=open-sesame-1", "--json", "--trace", status=3)
    assert "sesame" not in run.err and run.events[-1]["error"]["serverStderr"] == "bad key ***"


@pytest.mark.parametrize("option", ["--timeout", "--max-time"])
def test_a_timeout_names_its_option(mcpdial, server, option):
    server.on("tools/call", lambda request: None)
    assert f"raise {option}." in mcpdial("call", server, "echo", option, "1", "--connect-timeout", "60", status=6).err


def test_a_servers_own_text_is_not_reworded(mcpdial):
    dying = Stdio("sh", "-c", 'echo "raise $0(1)" >&2', "timeout")
    assert "raise timeout(1)" in mcpdial("list", dying, status=3).err


def test_a_check_can_be_traced(mcpdial, scripted):
    server = scripted("json")
    server.on("tools/list", lambda request: request.error(-32603, request.headers["X-Key"]))
    words = ("--protocol-version", server.version, "--trace", "--json")
    run = mcpdial("check", server, "-H", "X-Key: open-sesame-1", *words, status=1)
    directions = [each["trace"]["direction"] for each in run.events if "trace" in each]
    assert directions.count("sent") == directions.count("received") == len(server.requests)
    assert '"***"' in run.err and "sesame" not in run.err + run.out


def test_a_check_shows_stderr_when_asked(mcpdial):
    target = Stdio("sh", "-c", "echo warming $0 >&2; exec mcpdial serve-demo", "up")
    words = ("check", target, "--protocol-version", STATELESS)
    assert mcpdial(*words).err == ""
    assert "warming up" in mcpdial(*words, "--log-level", "info").err
