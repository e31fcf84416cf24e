"""The command line against released servers."""

import json

import pytest

from mcpdial import Stdio
from tests.interop.servers import EVERYTHING, SERVERS


@pytest.mark.parametrize("name", SERVERS)
def test_look_and_call(mcpdial, name):
    server = SERVERS[name]
    tool, arguments, expected = server.call
    with server.start(mcpdial.folder) as target:
        assert mcpdial("info", target, "--json").json["protocolVersion"] == server.version
        screen = mcpdial.terminal("list", target).finish()
        assert f"{tool}(" in screen.text and max(map(len, screen.lines)) <= 80
        assert mcpdial("describe", target, tool).out.startswith(f"{tool}(")
        assert expected in mcpdial("call", target, tool, *(f"{key}={value}" for key, value in arguments.items())).out


def test_content_of_each_kind(mcpdial):
    target = Stdio(*EVERYTHING, "stdio")
    mcpdial("call", target, "get-tiny-image", "-o", "logo.png")
    assert (mcpdial.folder / "logo.png").read_bytes().startswith(b"\x89PNG")
    assert b"Resource 7" in mcpdial("read", target, "demo://resource/dynamic/blob/7").data
    assert "Oslo" in mcpdial("prompt", target, "args-prompt", "city=Oslo").out
    assert "temperature" in json.loads(mcpdial("call", target, "get-structured-content", "location=New York").out)


def test_progress_and_a_form(mcpdial):
    target = Stdio(*EVERYTHING, "stdio")
    screen = mcpdial.terminal("call", target, "trigger-long-running-operation", "duration=0.2", "steps=2").finish()
    assert " 50%" in screen.text
    screen = mcpdial.terminal("call", target, "trigger-elicitation-request")
    screen.answer("String: ", "Ada\n" + "\n" * 12).answer("Send?", "\n").finish()
    assert "Name: Ada" in screen.text


def test_a_script_keeps_the_servers_state(mcpdial):
    script = b"""
        call gone
        call toggle-simulated-logging
        call toggle-simulated-logging
        call trigger-elicitation-request --answer name=Ada
        call get-roots-list
    """
    run = mcpdial("shell", Stdio(*EVERYTHING, "stdio"), "--root", ".", "--keep-going", stdin=script, status=2)
    assert all(each in run.out for each in ("Started", "Stopped", "Name: Ada", mcpdial.folder.as_uri()))


@pytest.mark.parametrize("name", ["filesystem", "git"])
def test_saved_definitions_and_examples(mcpdial, name):
    with SERVERS[name].start(mcpdial.folder) as target:
        mcpdial("diff", target, "saved.json", "--save")
        assert mcpdial("diff", target, "saved.json").out == "No changes.\n"
        tools = json.loads((mcpdial.folder / "saved.json").read_text())["tools"]
        script = "".join(f"describe {each['name']}\n" for each in tools)
        assert mcpdial("shell", target, stdin=script.encode()).out.count("Example\n  call ") == len(tools) > 5


def test_check(mcpdial):
    run = mcpdial.start("check", Stdio(*SERVERS["time"].command), "--json")
    report = json.loads(run.communicate(timeout=100)[0])
    assert report["eras"] == ["stateless", "legacy"] and run.returncode == (1 if report["errors"] else 0)
