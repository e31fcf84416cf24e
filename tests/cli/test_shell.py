"""`mcpdial shell`, from a script and at a terminal."""

import json
import shutil
from pathlib import Path

import pytest

from mcpdial import Stdio
from tests.support import LEGACY
from tests.support.scripted import text

HISTORY = Path(__file__).with_name("fixtures") / "history-1.json"


def test_a_script_has_one_connection(mcpdial, script):
    run = mcpdial("shell", script, stdin=b"call echo\n\n  # it's a comment\ncall echo\nexit\ncall echo\n")
    assert (run.out, run.err) == ("ok\nok\n", "")
    assert len(script.seen("server/discover")) == 1 and len(script.seen("tools/call")) == 2


def test_quotes_and_files_as_people_save_them(mcpdial):
    script = "\ufeffcall echo 'text=a\r\nb'\r\ncall echo \\\r\n  text=#é$HOME\r\ncall add a=1 b=2".encode()
    assert mcpdial("shell", "demo", stdin=script).out == "a\nb\n#é$HOME\n3\n"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (b"call echo 'a=b\n", "inside quotes"),
        (b"call echo --args -\n{}\n", "stdin has the commands"),
        (b"mcpdial list demo\n", "leave out `mcpdial`"),
        (b"lsit\n", "Did you mean 'list'?"),
        (b"call echo -H 'A: b'\n", "No such option"),
        ("call echo\n".encode("utf-16"), "not UTF-8"),
        pytest.param(b"#" + b" " * 200_000 + b"call echo\n", "128 KiB", id="long"),
    ],
)
def test_a_mistake_calls_nothing(mcpdial, server, script, message):
    said = mcpdial("shell", server, stdin=script, status=2).err
    assert message in said and "line 1" in said and not server.seen("tools/call")


def test_a_script_stops_at_a_failure_unless_told(mcpdial, server):
    server.once("tools/call", text("a"), text("No.") | {"isError": True})
    run = mcpdial("shell", server, stdin=b"call echo\n" * 3, status=1)
    assert run.out == "a\n" and "line 2" in run.err and len(server.seen("tools/call")) == 2
    assert mcpdial("shell", server, "--keep-going", stdin=b"call nothing\ncall echo\n", status=2).out == "ok\n"


def test_a_program_gets_a_line_of_json_for_each_command(mcpdial, version):
    shell = mcpdial.start("shell", "demo", "--json", "--keep-going", "--protocol-version", version, stdin=-1, bufsize=0)

    def run(line):
        shell.stdin.write(line.encode() + b"\n")
        return json.loads(shell.stdout.readline())

    assert run("call greet --answer name=Ada")["content"][0]["text"] == "Hello, Ada!"
    assert "Who is there?" in run("call greet")["error"]["message"]
    assert run("call wait seconds=30 --max-time 0.2")["error"]["exitStatus"] == 6
    assert run("info")["protocolVersion"] == version
    assert run("read demo://squares/3")["contents"][0]["text"] == "9"
    assert "call" in run("help")["commands"]
    assert mcpdial.finish(shell, status=2).events


def test_the_shells_answers_hold_unless_a_command_has_its_own(mcpdial):
    script = b"call add a=1 b=1\ncall greet --answer name=Bo\ncall greet"
    run = mcpdial("shell", "demo", "--answer", "name=Ada", stdin=script)
    assert run.out == "2\nHello, Bo!\nHello, Ada!\n" and "warning" not in run.err


def test_a_server_that_died_is_not_started_afresh(mcpdial, server):
    server.once("tools/call", lambda request: request.cut())
    assert mcpdial("shell", server, "--keep-going", stdin=b"call echo\n" * 2, status=3).out == ""
    assert len(server.seen("server/discover")) == 1


def test_nor_is_a_session_that_has_expired(mcpdial, scripted):
    server = scripted("json", LEGACY)
    server.once("tools/call", lambda request: server.sessions.clear() or text("a"))
    run = mcpdial("shell", server, stdin=b"call echo\n" * 2, status=3)
    assert run.out == "a\n" and "what it held is lost" in run.err and len(server.seen("initialize")) == 1


def test_the_server_is_gone_afterwards(mcpdial):
    mcpdial("shell", Stdio("sh", "-c", "mcpdial serve-demo; touch ended"), stdin=b"info\n")
    assert (mcpdial.folder / "ended").exists()


def test_a_terminal_has_completion_and_survives_failures(mcpdial):
    screen = mcpdial.terminal("shell", "demo").answer("mcpdial> ", "cal\tec\tt\tfigs\n").answer("Kfigs\n", "")
    screen.answer("mcpdial> ", "call add\n").answer("are missing", "").answer("mcpdial> ", "call wait seconds=9\n")
    screen.answer("10%", "\x03").answer("mcpdial> ", "call greet\n").answer("[stranger]: ", "Ada\n")
    screen.answer("Send?", "\n").answer("Hello, Ada!", "").answer("mcpdial> ", "help call\n")
    screen.answer("Usage: call [OPTIONS] TOOL", "").answer("mcpdial> ", "\x04").finish()


def test_history(mcpdial):
    screen = mcpdial.terminal("shell", "demo").answer("mcpdial> ", "call add a=20 b=22\n")
    screen.answer("mcpdial> ", " call echo text=hunter2\n").answer("mcpdial> ", "\x04").finish()
    (file,) = (mcpdial.home / "data" / "mcpdial" / "history").glob("*.json")
    assert json.loads(file.read_text()) == json.loads(HISTORY.read_text()) and not file.stat().st_mode & 0o077
    shutil.copyfile(HISTORY, file)
    screen = mcpdial.terminal("shell", "demo").answer("mcpdial> ", "\x1b[A\n").answer("K42\n", "")
    screen.answer("mcpdial> ", "exit\n").finish()
    file.write_text('{"version": 2}')
    assert "No history" in mcpdial.terminal("shell", "demo").answer("mcpdial> ", "exit\n").finish().text
    assert file.read_text() == '{"version": 2}'
