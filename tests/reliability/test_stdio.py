"""A child process that misbehaves still ends every call, and says why."""

import ast
import json
import logging
import os
import sys

import pytest

from mcpdial import ConfigError, RequestTimeoutError, Stdio, TransportError
from mcpdial.transports.stdio import channel as stdio
from tests.support import eventually
from tests.support.processes import faulty_server, is_alive, run_program
from tests.support.scripted import text

IS_WINDOWS = sys.platform == "win32"
posix_only = pytest.mark.skipif(IS_WINDOWS, reason="it needs POSIX processes")


@pytest.fixture
def transport():
    return "stdio"


def run(client, code, **options):
    return client.call_tool("run", {"code": code}, **options).text


def test_noise_is_skipped_and_logged_once(connect, script, caplog):
    def noisy(request):
        for line in (b"Listening...", b"", b"\xff\xfe", b"42", b"[INFO] up", b'{"level":"info"}', b"[1,2]", b"null"):
            request.emit(line)
        request.write(json.dumps({"jsonrpc": "2.0", "id": request.id, "result": text("ok")}).encode() + b"\r\n")

    script.on("tools/call", noisy)
    client = connect(script)
    assert [client.call_tool("echo").text for _ in range(2)] == ["ok", "ok"]
    assert [each.getMessage().endswith("Listening...") for each in caplog.records] == [True]


def test_a_long_array_of_noise_costs_no_more_than_its_length(connect, stateless):
    stateless.on("tools/call", lambda request: (request.emit(b" [" + b"0," * 1_000_000 + b"0]"), text("ok"))[1])
    assert connect(stateless).call_tool("echo", timeout=30).text == "ok"


def test_a_failed_connect_quotes_both_streams(connect):
    with pytest.raises(TransportError, match=r"(?s)exited with status 7.*Usage: server.*no such flag") as caught:
        connect(faulty_server("do=print('Usage: server'); sys.stderr.write('no such flag'); sys.exit(7)"))
    assert (caught.value.exit_code, caught.value.stderr, caught.value.may_have_run) == (7, "no such flag", False)


def test_a_connect_that_times_out_quotes_the_prompt_that_the_server_waits_at(connect):
    with pytest.raises(RequestTimeoutError, match=r"(?s)connect_timeout.*Ok to proceed\?"):
        connect(faulty_server("mute", "do=write(b'Ok to proceed? (y) ')"), connect_timeout=1.5)


def answer_to(request, words):
    return json.dumps({"jsonrpc": "2.0", "id": request.id, "result": text(words)}).encode()


BANNERS = [
    b"Downloading... ",
    b"ready> ",
    b"Server running on stdio",
    b" 50%|##  | {1/2}\r",
    b"\x1b]0;title\x07",
    b"Ready.\x1b[0m",
]
LABELS = [b"sent: ", b"DEBUG upstream ", b"reply=", b"[out]", b"\x1b[32m<--\x1b[0m", b'{"level":"info","reply":']


def test_an_answer_that_is_glued_to_a_banner_is_delivered(connect, script, caplog):
    script.on("tools/call", lambda r: r.emit(BANNERS[r.params["arguments"]["n"]] + answer_to(r, "private")))
    client = connect(script)
    jobs = [client.start("call_tool", "echo", {"n": n}, timeout=20) for n in range(len(BANNERS))]
    assert [job.result().text for job in jobs] == ["private"] * len(BANNERS)
    assert len(caplog.messages) == 1 and "private" not in caplog.text


def test_a_banner_at_the_start_does_not_cost_the_connection(connect, version):
    assert connect(faulty_server("do=write(b'Server ready')", version=version)).protocol_version == version


def test_a_glued_answer_is_delivered_if_the_server_then_exits(connect, stateless):
    stateless.on("tools/call", lambda request: (request.emit(b"Saving..." + answer_to(request, "ok")), request.cut()))
    assert connect(stateless).call_tool("echo").text == "ok"


def test_an_answer_on_its_own_line_wins_over_a_glued_one(connect, stateless):
    stateless.on("tools/call", lambda request: (request.emit(b"Sending..." + answer_to(request, "log")), text("ok"))[1])
    assert connect(stateless).call_tool("echo").text == "ok"


def test_logged_text_is_never_an_answer_and_the_timeout_quotes_it(connect, stateless, monkeypatch):
    def log(request):
        for label in LABELS:
            request.emit(label + answer_to(request, "log"))
        request.emit(b"Got..." + request.body.strip())
        request.emit(b"Sending..." + answer_to(request, "log") + b" to the client")

    monkeypatch.setattr(stdio, "GLUED_ANSWER_WAIT", 0)
    stateless.on("tools/call", log)
    with pytest.raises(RequestTimeoutError, match=r'(?s)timed out.*sent: \{"jsonrpc"'):
        connect(stateless).call_tool("echo", timeout=1)


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Stdio("no-such-command-anywhere"), "was not found. Install it"),
        (Stdio("python -m server"), "There is no shell"),
        (Stdio(__file__), "WinError 193" if IS_WINDOWS else "Permission denied"),
        (Stdio(sys.executable, cwd="/no/such/folder"), "is not a folder"),
        pytest.param(Stdio(sys.executable, "\ud83d"), "surrogates", marks=posix_only),
    ],
)
def test_a_command_that_cannot_start_names_the_cause(connect, target, cause):
    with pytest.raises(TransportError, match=cause):
        connect(target)


def test_a_flood_on_stderr_is_drained_and_only_its_tail_kept(connect):
    client = connect(faulty_server())
    assert run(client, "write(b'x' * 20_000_000 + b'\\n' + b'line\\n' * 200_000, 2); text = 'ok'") == "ok"
    with pytest.raises(TransportError) as caught:
        run(client, "write(b'last words', 2); os._exit(1)")
    assert caught.value.stderr.split("\n") == ["line"] * 39 + ["last words"]


def test_stderr_goes_to_logging_with_no_control_characters(connect, caplog):
    caplog.set_level(logging.INFO, "mcpdial.stderr")
    run(connect(faulty_server()), "write(b'\\x1b[2Jhello\\n', 2)")
    assert eventually(lambda: caplog.messages)[0].endswith(r": \x1b[2Jhello")


def test_it_works_where_stderr_has_no_descriptor():
    source = """
        import io, sys, mcpdial
        from tests.support.processes import faulty_server
        sys.stderr = io.StringIO()
        with mcpdial.Client(faulty_server()) as client:
            print(client.call_tool("run", {"code": "write(b'hi', 2); text = 'ok'"}).text)
    """
    assert run_program(source) == "ok\n"


@pytest.mark.parametrize(
    "faults", [[], pytest.param(["helpers"], marks=posix_only)], ids=["alone", "grandchildren hold the pipes"]
)
def test_an_exit_fails_every_waiting_call_with_the_status_and_stderr(connect, version, faults, tmp_path):
    client, go = connect(faulty_server(*faults, version=version)), tmp_path / "go"
    run(client, "")
    code = f"while not os.path.exists({str(go)!r}): time.sleep(0.01)\nwrite(b'out of disk\\n', 2); os._exit(9)"
    jobs = [client.start("call_tool", "run", {"code": code}) for _ in range(5)]
    eventually(
        lambda: sum(each.sent for each in list(client.real._engine.own.connector.era.connection.pending.values())) == 5
    )
    go.touch()
    for job in jobs:
        with pytest.raises(TransportError, match=r"(?s)status 9.*may have run.*out of disk") as caught:
            job.result(10)
        assert (caught.value.exit_code, caught.value.stderr, caught.value.may_have_run) == (9, "out of disk", True)


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("os.kill(os.getpid(), 9)", "status 9" if IS_WINDOWS else "killed by signal 9"),
        pytest.param("os.close(1); time.sleep(1.5); os._exit(0)", "closed its stdout", marks=posix_only),
        ('write(b\'{"jsonrpc":"2.0","id":%d,"res\' % id); os._exit(0)', "exited with status 0"),
    ],
)
def test_each_way_of_dying_is_named(connect, code, cause):
    with pytest.raises(TransportError, match=cause):
        run(connect(faulty_server()), code)


def test_an_answer_just_before_the_exit_is_delivered_even_with_no_line_end(connect):
    answer = "{'jsonrpc': '2.0', 'id': id, 'result': {'content': [{'type': 'text', 'text': 'x' * 500_000}]}}"
    assert len(run(connect(faulty_server()), f"write(json.dumps({answer}).encode()); os._exit(0)")) == 500_000


def test_a_server_that_stops_reading_still_times_out_and_closes(connect):
    client = connect(faulty_server())
    pid = int(run(client, ""))
    errors = []
    for code in ("time.sleep(100)", "#" * 2_000_000, "never written"):
        with pytest.raises(RequestTimeoutError) as caught:
            run(client, code, timeout=0.2)
        errors.append(caught.value.may_have_run)
    assert errors == [True, True, False]
    client.close()
    assert IS_WINDOWS or not is_alive(pid)  # test_windows.py looks at its processes


def test_a_frame_whose_caller_gave_up_is_still_written_whole(connect, tmp_path):
    client, go = connect(faulty_server()), tmp_path / "go"
    run(client, "")
    for code in (f"while not os.path.exists({str(go)!r}): time.sleep(0.01)", "#" * 2_000_000):
        with pytest.raises(RequestTimeoutError):
            run(client, code, timeout=0.2)
    go.touch()
    assert run(client, "text = 'in step'") == "in step"


def test_a_child_gets_the_base_variables_and_env_but_no_others(connect, monkeypatch):
    base = {
        "HOME": "/home/me",
        "LC_TIME": "C",
        "HTTPS_PROXY" if IS_WINDOWS else "https_proxy": "http://127.0.0.1:1",
        "SSL_CERT_DIR": "/certs",
    }
    for name, value in (base | {"CLOUD_API_KEY": "private", "TZ": "UTC"}).items():
        monkeypatch.setenv(name, value)

    def seen(**options):
        return ast.literal_eval(run(connect(faulty_server(**options)), "text = dict(os.environ)"))

    given = seen(env={"MINE": "1", "TZ": "CET"})
    assert (base | {"MINE": "1", "TZ": "CET", "PATH": os.environ["PATH"]}).items() <= given.items()
    assert not {"CLOUD_API_KEY", "PYTEST_CURRENT_TEST"} & set(given)
    assert seen(inherit_env=True)["CLOUD_API_KEY"] == "private"
    assert "CLOUD_API_KEY" not in seen(inherit_env=True, env={"CLOUD_API_KEY": None})


def test_arguments_stay_arguments(connect, tmp_path):
    words = ["a b", "$HOME", "; exit", "'\"", "*", ""]
    assert run(connect(faulty_server(*words, cwd=tmp_path)), "text = sys.argv[2:], os.getcwd()") == str(
        (words, str(tmp_path))
    )
    with pytest.raises(ConfigError, match="separately"):
        Stdio("npx", ["-y", "server"])
