"""Under each ASGI server, alone and in other applications, from the start to SIGTERM."""

import asyncio
import signal
import socket

import pytest

from mcpdial import AsyncClient, ConfigError
from mcpdial.server import Context, Server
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


def test_an_exit_in_a_functions_task_fails_only_that_call(start):
    server = start()
    assert server.call("exit_in_task")["isError"] and server.is_well()


@pytest.mark.parametrize("runner", ["run", "uvicorn"])
def test_a_forked_child_can_be_terminated(start, runner):
    assert text_of(hosted(start, runner, "alone").post(call("end_a_child")).answer()) == str(-signal.SIGTERM)


def test_sigterm_ends_a_lifespan_that_hangs_at_its_start(start):
    server = start(env={"SLOW_START": "1000"})
    server.wait_for("lifespan started")
    server.popen.send_signal(signal.SIGTERM)
    assert server.exit_code() == 0


def test_a_lifespan_that_has_died_starts_again_after_its_end(caplog):
    events, crash, ending = [], asyncio.Queue(), asyncio.Event()

    async def worker():
        raise await crash.get()

    async def lifespan():
        events.append("start")
        async with asyncio.TaskGroup() as group:
            task = group.create_task(worker())
            yield events.count("start")
            ending.set()
            await asyncio.sleep(0.05)
            events.append("end")
            task.cancel()

    server = Server("mortal", lifespan=lifespan)

    @server.tool
    async def value(context: Context) -> str:
        return str(context.lifespan)

    @server.tool
    async def history() -> str:
        return " ".join(events)

    async def main():
        async with AsyncClient(server) as client:
            crash.put_nowait(OSError("lost"))
            await ending.wait()
            return [(await client.call_tool(name)).content[0].text for name in ("history", "value")]

    assert asyncio.run(main()) == ["start end start", "2"] and "lost" in caplog.text


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="Cannot listen on port"):
        Server("second").run(port=taken.getsockname()[1])
