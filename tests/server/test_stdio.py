"""A server process on stdin and stdout."""

import json
import os
import select
import signal
import socket
import subprocess
import sys

import pytest

from tests.server.callers import (
    NOT_JSON,
    NOT_JSON_RPC,
    StdioServer,
    call,
    encoded,
    initialize,
    listen,
    start_fixture,  # noqa: F401
    text_of,
)

KIND = StdioServer


def test_nothing_else_reaches_the_protocols_descriptors(start):
    server = start()
    assert text_of(server.ask(call("noisy"))) == "''"
    assert text_of(server.ask(call("echo", text="still here"))) == "still here"
    server.popen.stdin.close()
    assert (server.rest(), server.exit_code()) == ([], 0)
    expected = ["before the run", "from print", "from the descriptor", "from C", "from a child ''"]
    assert sorted(server.log.splitlines()) == sorted(expected)


def test_no_http_library_is_imported(start):
    modules = set(text_of(start().ask(call("modules"))).split())
    assert "mcpdial.server.stdio" in modules
    assert not modules & {"uvicorn", "httptools", "aiohttp", "mcpdial.server.http"}


def test_the_client_is_not_imported():
    program = "import sys, mcpdial.server; assert 'mcpdial.client' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_only_json_rpc_gets_in(start):
    server = start()
    server.ask(initialize())
    for message in NOT_JSON_RPC:
        assert server.ask(message)["error"]["code"] == -32600, message
    for line in NOT_JSON:
        assert server.ask(line)["error"]["code"] == -32700, line[:20]
    server.send(b"", b" \r")
    assert text_of(server.ask(encoded(call("echo", text="well")) + b"\r")) == "well"


def test_a_long_line_is_refused_under_its_id_and_a_long_answer_fails_its_question(start):
    server = start(limits={"message_size": 2000})
    refusal = server.ask(call("echo", 7, text="x" * 500_000))
    assert (refusal["id"], refusal["error"]["code"]) == (7, -32600)
    server.ask(initialize())
    question = server.ask(call("ask", 8, legacy=True))
    failure = server.ask({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": [], "more": "x" * 5000}})
    assert failure["id"] == 8 and "2,000 bytes" in text_of(failure)


def test_calls_are_answered_after_stdin_ends(start):
    server = start()
    server.ask(initialize())
    server.ask(call("ask", "asking", legacy=True))
    server.ask(listen("note://a", id="listening"))
    server.popen.stdin.write(encoded(call("nap", "napping", seconds=0.2)))  # with no line feed
    server.popen.stdin.close()
    answers = {each["id"]: each for each in server.rest() if "id" in each}
    assert text_of(answers["napping"]) == "awake" and answers["asking"]["result"]["isError"]
    assert (server.exit_code(), server.notes) == (0, ["lifespan started", "lifespan ended"])


@pytest.mark.parametrize("tool", ["block", "block_main", "miss_a_signal", "block_in_executor", "ignore_cancellation"])
def test_a_call_that_never_ends_does_not_stop_the_exit(start, tool):
    server = start(limits={"shutdown_time": 0.2})
    server.send(call(tool))
    server.wait_for(f"{tool} started")
    server.popen.stdin.close()
    assert server.exit_code() == 0 and "lifespan ended" in server.notes
    assert tool == "ignore_cancellation" or server.read()["error"]["code"] == -32603


def test_a_cancelled_plain_function_cleans_up_before_the_lifespan_ends(start):
    server = start()
    asking = call("clean_up_late")
    asking["params"]["_meta"]["io.modelcontextprotocol/clientCapabilities"] = {"roots": {}}
    assert server.ask(asking)["result"]["resultType"] == "input_required"
    server.popen.stdin.close()
    assert (server.exit_code(), server.notes[-2:]) == (0, ["cleaned up", "lifespan ended"])


def test_an_exit_in_the_executor_fails_only_its_call(start):
    server = start()
    assert server.ask(call("exit_in_executor"))["result"]["isError"]
    assert text_of(server.ask(call("plain"))) == "plain"


def test_sigterm_ends_the_streams_refuses_new_calls_and_finishes_the_rest(start):
    server = start()
    server.ask(listen("note://a", id="listening"))
    server.send(call("until_noted", "running", text="go"))
    server.wait_for("waiting")
    server.popen.send_signal(signal.SIGTERM)
    assert server.read()["id"] == "listening"
    assert "Nothing was run" in server.ask(call("echo"))["error"]["message"]
    server.popen.stdin.write(b'{"half": ')
    server.popen.stdin.flush()
    server.note("go")
    assert ([text_of(each) for each in server.rest()], server.exit_code()) == (["go"], 0)


def test_it_ends_when_stdout_is_closed(start):
    server = start()
    server.send(call("hold", gate="a"))
    server.wait_for("a started")
    server.popen.stdout.close()
    assert server.exit_code() == 0 and server.notes[-2:] == ["a cancelled", "lifespan ended"]


def test_it_stops_reading_while_the_client_does_and_loses_nothing(start):
    server = start(limits={"queued_output": 10_000, "message_size": 3000})
    server.ask(call("echo"))
    stdin, sent = server.popen.stdin.fileno(), 0
    while select.select([], [stdin], [], 0.5)[1]:
        os.write(stdin, encoded(call("echo", sent, text="x" * 2000, times=10)) + b"\n")
        sent += 1
        assert sent < 1000
    server.popen.stdin.close()
    assert [(each["id"], len(text_of(each))) for each in server.rest()] == [(id, 20_000) for id in range(sent)]


def test_progress_is_dropped_for_a_client_that_is_behind_but_not_the_answer(start):
    server = start(limits={"queued_output": 100_000})
    server.send(call("chatter", progress=True, times=500))
    server.wait_for("chatter finished")
    server.popen.stdin.close()
    *reports, answer = server.rest()
    assert 0 < len(reports) < 100 and text_of(answer) == "said"


def test_events_do_not_pile_up_without_end(start):
    server, uri = start(limits={"queued_output": 10_000}), "note://" + "x" * 5000
    server.send(listen(uri), call("update", 2, uri=uri, times=1000))
    assert server.exit_code() == 0 and "stopped reading" in server.log


def test_files_serve_as_stdin_and_stdout(start, tmp_path):
    (tmp_path / "in").write_bytes(b"\n".join(encoded(call("plain", id)) for id in range(200)))
    with open(tmp_path / "in") as source, open(tmp_path / "out", "w") as sink:
        assert start(stdin=source, stdout=sink).exit_code() == 0
    answers = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert {each["id"]: text_of(each) for each in answers} == dict.fromkeys(range(200), "plain")


def test_half_closed_sockets_serve_as_stdin_and_stdout(start):
    (requests, source), (answers, sink) = socket.socketpair(), socket.socketpair()
    with requests, answers, answers.makefile() as lines:
        answers.shutdown(socket.SHUT_WR)
        with source, sink:
            server = start(stdin=source, stdout=sink)
        requests.sendall(encoded(call("nap", seconds=0.1)) + b"\n")
        requests.shutdown(socket.SHUT_WR)
        assert ([text_of(json.loads(line)) for line in lines], server.exit_code()) == (["awake"], 0)


def test_a_lifespan_that_hangs_at_its_start_holds_up_neither_a_call_nor_the_end(start):
    server = start(env={"SLOW_START": "1000"}, limits={"shutdown_time": 0.2, "call_time": 0.2})
    assert "still starting" in text_of(server.ask(call("echo")))
    server.popen.stdin.close()
    assert server.exit_code() == 0


def test_a_lifespan_that_exits_at_its_start_ends_the_server_with_no_answer(start):
    server = start(env={"EXIT_AT_START": "no database"})
    server.send(call("echo"))
    assert (server.rest(), server.exit_code(), server.notes) == ([], 1, ["lifespan started"])
    assert "no database" in server.log and "Traceback" not in server.log
