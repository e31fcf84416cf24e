"""Under each ASGI server, alone and in other applications, from the start to SIGTERM."""

import signal
import socket

import pytest

from mcpdial import ConfigError
from mcpdial.server import Server
from tests.server.callers import RUN, Session, call, listen, start_fixture, text_of  # noqa: F401

ADDRESS = ["--host", "127.0.0.1", "--port", "PORT", "--factory"]
COMMANDS = {"uvicorn": ["-m", "uvicorn", *ADDRESS], "granian": ["-m", "granian", "--interface", "asgi", *ADDRESS]}
HOSTS = [
    ("run", "alone"),
    ("uvicorn", "alone"),
    ("uvicorn", "in_fastapi"),
    ("uvicorn", "in_wired_fastapi"),
    ("uvicorn", "beside_django"),
    ("granian", "alone"),
    ("granian", "in_fastapi"),
]


def hosted(start, runner, application, **settings):
    command = [*RUN, "PORT"] if runner == "run" else [*COMMANDS[runner], f"tests.server.served:{application}"]
    return start(command, "/tools/mcp" if "fastapi" in application else "/mcp", **settings)


@pytest.mark.parametrize(("runner", "application"), HOSTS)
def test_from_the_start_to_sigterm(start, runner, application):
    server = hosted(start, runner, application, env={"SLOW_END": "0.4"})
    assert {text_of(each.answer()) for each in [server.post(call("plain")) for _ in range(5)]} == {"plain"}
    assert server.is_well(path=server.path + "/")
    assert application == "alone" or server.http("GET", path="/own").json() == "own"
    assert server.post(call("echo"), {"Host": "rebound.test"}).status == 403
    session = Session(server)
    session.subscribe("note://a")
    assert not server.call("call_itself").get("isError")

    for gate, progress in (("quiet", False), ("streamed", True)):
        left = server.post(call("hold", gate=gate, progress=progress))
        server.wait_for(f"{gate} started")
        left.hang_up()
        server.wait_for(f"{gate} cancelled")

    streams = server.post(listen("note://a")), session.get()
    streams[0].next(), streams[1].event()
    server.call("update", uri="note://a")
    assert [each.next()["params"]["uri"] for each in streams] == ["note://a"] * 2

    running = server.post(call("until_noted", text="go"))
    server.wait_for("waiting")
    server.popen.send_signal(signal.SIGTERM)
    assert "result" in streams[0].answer() and list(streams[1].messages()) == []
    server.note("go")
    assert text_of(running.answer()) == "go"
    assert server.exit_code() in (0, -signal.SIGTERM)
    assert [each for each in server.notes if "lifespan" in each] == ["lifespan started", "lifespan ended"]
    assert "Traceback" not in server.log and "ERROR" not in server.log


@pytest.mark.parametrize("runner", ["run", "uvicorn"])
def test_calls_that_outlast_the_shutdown_are_told_so(start, runner):
    server = hosted(start, runner, "alone", limits={"shutdown_time": 0.2})
    calls = server.post(call("hold", gate="a")), Session(server).call("block")
    server.wait_for("a started"), server.wait_for("block started")
    server.popen.send_signal(signal.SIGINT)
    assert [each.answer()["error"]["code"] for each in calls] == [-32603] * 2
    assert server.exit_code() == 0 and server.notes[-1] == "lifespan ended"


def test_a_caller_who_does_not_read_cannot_stop_the_exit(start):
    server = start(limits={"shutdown_time": 0.2})
    assert server.post(call("echo", text="x", times=20 << 20)).status == 200
    server.popen.send_signal(signal.SIGTERM)
    assert server.exit_code() == 0 and server.notes[-1] == "lifespan ended"


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="Cannot listen on port"):
        Server("second").run(port=taken.getsockname()[1])
