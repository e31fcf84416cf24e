import json
import os
import re
import signal
import subprocess
import sys
import time

import pytest

from mcpdial.testing import Context, Server
from tests.cli.test_call import IMAGE
from tests.support.scripted import notification, text, tool

HOSTILE = "a\x1b]0;title\x07\x1b[2J\x9b2J\rb\x08\u202e[red]c"


def test_a_table_with_colour(mcpdial):
    screen = mcpdial.terminal("list", "demo").finish()
    assert screen.lines[:2] == ["TOOL                       DESCRIPTION", "add(a: number, b: number)  Add two numbers."]
    assert "\x1b[1madd\x1b[0m" in screen.raw


def test_no_color(mcpdial):
    mcpdial.env["NO_COLOR"] = "1"
    screen = mcpdial.terminal("list", "demo").finish()
    assert screen.raw == screen.text and screen.lines[0].startswith("TOOL")
    mcpdial.env["TERM"] = "dumb"
    assert "\x1b" not in mcpdial.terminal("call", "demo", "wait", "seconds=0").finish().raw


def test_long_and_wide_text_fits_80_columns(mcpdial, server):
    properties = {f"argument_{n}": {"type": "string", "description": "語" * 70} for n in range(9)}
    server.tools = [tool("long", inputSchema={"properties": properties}, description="word " * 30 + "end")]
    for words in (["list", server], ["describe", server, "long"]):
        screen = mcpdial.terminal(*words).finish()
        assert max(len(line) + line.count("語") for line in screen.lines[:-1]) <= 80
        assert "argument_8" in screen.text and "end" in screen.text
    assert screen.text.count("語") == 9 * 70


def test_a_result_ends_its_line_and_bytes_stay_off_the_screen(mcpdial, server):
    server.on("tools/call", {"content": [IMAGE, *text("a\r\nb")["content"]]})
    screen = mcpdial.terminal("call", server, "echo").finish()
    assert screen.lines == ["[image/png, 10 bytes: -o PATH saves it]", "a", "b"] and screen.raw.endswith("\n")


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["info"], 0),
        (["list"], 0),
        (["list", "resources"], 0),
        (["describe", "echo"], 0),
        (["call", "echo", "--trace", "--log-level", "info"], 0),
        (["call", "echo", "--json"], 0),
        (["call", "other"], 2),
        (["read", "a://b"], 4),
        (["prompt", "chat"], 0),
    ],
)
def test_a_servers_control_sequences_do_not_reach_the_terminal(mcpdial, server, words, status):
    def call(request):
        token = request.meta["progressToken"]
        request.emit(notification("notifications/progress", progressToken=token, progress=1, message=HOSTILE))
        request.emit(notification("notifications/message", level="error", data=HOSTILE))
        return {"content": [*text(HOSTILE)["content"], IMAGE | {"mimeType": HOSTILE}]}

    about = {"serverInfo": {"name": HOSTILE}, "instructions": HOSTILE, "supportedVersions": [server.version]}
    server.on("server/discover", about | {"capabilities": server.capabilities | {HOSTILE: {}}})
    schema = {"properties": {HOSTILE: {"description": HOSTILE, "enum": [HOSTILE]}}}
    server.tools = [tool("echo", description=HOSTILE, inputSchema=schema), tool(HOSTILE)]
    server.on("tools/call", call)
    server.on("resources/list", {"resources": [{"uri": HOSTILE, "name": HOSTILE, "mimeType": HOSTILE}]})
    server.on("resources/read", lambda request: request.error(-32603, HOSTILE))
    server.on("prompts/list", {"prompts": [{"name": "chat"}]})
    server.on("prompts/get", {"messages": [{"role": HOSTILE, "content": text(HOSTILE)["content"][0]}]})
    shown = mcpdial.terminal(words[0], server, *words[1:]).finish(status).text.replace("\r\x1b[K", "")
    assert "[red]c" in shown and not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", shown)


def test_json_is_indented_and_still_the_same_value(mcpdial, server):
    server.on("tools/call", text(HOSTILE))
    lines = mcpdial.terminal("call", server, "echo", "--json").finish().lines
    assert len(lines) > 1 and json.loads("".join(lines)) == text(HOSTILE)


def test_the_progress_bar_goes_to_stderr_and_is_cleared(mcpdial):
    screen = mcpdial.terminal("call", "demo", "wait", "seconds=0.1", stdout=subprocess.PIPE).finish()
    assert "############------------  50%" in screen.text and screen.lines == [""]
    assert screen.process.stdout.read() == b"Done."


def test_ctrl_c_cancels_the_call(mcpdial, server):
    server.on("tools/call", lambda request: None)
    screen = mcpdial.terminal("call", server, "echo")
    server.wait_for("tools/call")
    screen.answer("Calling", "\x03").finish(130)
    server.wait_for("notifications/cancelled")


def test_5000_tools(mcpdial, server):
    server.tools = [tool(f"tool_{n}", description="Does a thing.") for n in range(5000)]
    assert mcpdial.terminal("list", server).finish().lines[5000] == "tool_4999()  Does a thing."
    assert mcpdial("list", server).out.count("\n") == 5000


@pytest.fixture
def form(mcpdial, serve, version):
    server = Server("shop", versions=[version])
    fields = {
        "zip": {"type": "string", "title": "Post code"},
        "count": {"type": "integer", "minimum": 1, "default": 6},
        "gift": {"type": "boolean"},
        "size": {"type": "string", "oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
        "extras": {"type": "array", "items": {"type": "string", "enum": ["bag", "card", "bow"]}},
        "note": {"type": "string"},
    }

    @server.tool
    async def order(context: Context) -> str:
        schema = {"type": "object", "properties": fields, "required": ["zip"]}
        answer = await context.ask("elicitation/create", {"message": f"Figs? {HOSTILE}", "requestedSchema": schema})
        return json.dumps(answer)

    return mcpdial.terminal("call", serve(server), "order", stdout=subprocess.PIPE)


def result(screen):
    return json.load(screen.finish().process.stdout)


def test_a_form(form):
    form.answer("shop asks: Figs?", "").answer("Post code: ", "\n").answer("It is required.", "01234\n")
    form.answer("[6]: ", "0\n").answer("minimum of 1", "\n").answer("gift (y/n", "y\n").answer("2. Large", "2\n")
    form.answer("extras", "1, bow\n").answer("note", "\n").answer("Send?", "e\n")
    form.answer("[01234]: ", "\n").answer("[6]: ", "7\n\n").answer("[Large]: ", "\n\n\n").answer("Send?", "\n")
    content = {"zip": "01234", "count": 7, "gift": True, "size": "l", "extras": ["bag", "bow"]}
    assert result(form) == {"action": "accept", "content": content}
    assert "\x1b[2J" not in form.raw


@pytest.mark.parametrize("transport", ["stdio"])
@pytest.mark.parametrize(("keys", "action"), [("a\n\n\n\n\n\nn\n", "decline"), ("\x04", "cancel")])
def test_a_form_can_be_refused(form, keys, action):
    assert result(form.answer("Post code: ", keys)) == {"action": action}


@pytest.mark.parametrize("transport", ["stdio"])
def test_ctrl_c_in_a_form(form):
    form.answer("Post code: ", "\x03").finish(130)


@pytest.mark.skipif(sys.platform != "linux", reason="it sends a signal to one thread")
@pytest.mark.parametrize("transport", ["stdio"])
def test_ctrl_c_that_does_not_end_the_read_in_a_form(form):
    pid = form.answer("Post code: ", "").process.pid
    time.sleep(0.2)
    os.kill(max({int(each) for each in os.listdir(f"/proc/{pid}/task")} - {pid}), signal.SIGINT)
    form.finish(130)


def test_a_visit_to_a_url(mcpdial, server):
    visit = {"method": "elicitation/create", "params": {"mode": "url", "url": "https://bank.test@pаy.test/x"}}  # noqa: RUF001
    server.once("tools/call", {"resultType": "input_required", "inputRequests": {"pay": visit}})
    mcpdial.terminal("call", server, "echo").answer("at xn--py-7kc.test:", "").answer("been there?", "y\n").finish()
    assert server.seen("tools/call")[1].params["inputResponses"] == {"pay": {"action": "accept"}}
