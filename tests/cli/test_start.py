"""`start` and `stop`: state between commands, and what is said when it is gone."""

import json
import os
import shutil
import signal
import socket
import stat
import sys
import tempfile
import time
from hashlib import sha256
from pathlib import Path

import pytest

from mcpdial import Stdio
from mcpdial.testing import Server
from tests.cli.driver import stopping
from tests.support import LEGACY, STATELESS, eventually
from tests.support.processes import is_alive, living, noted_pids

NOTES = str(Path(__file__).with_name("notes_server.py"))
SECRET = "correct-horse-battery"


def notes(version=STATELESS):
    return Stdio(sys.executable, NOTES, version)


def entry(**more):
    return {"command": sys.executable, "args": [NOTES, STATELESS]} | more


@pytest.fixture
def mcpdial(mcpdial):
    """With a data folder whose path is short enough for a Unix socket."""
    with tempfile.TemporaryDirectory() as data, stopping(mcpdial):
        mcpdial.env["XDG_DATA_HOME"] = data
        yield mcpdial


def file_of(mcpdial, name, suffix=".json"):
    return Path(mcpdial.env["XDG_DATA_HOME"], "mcpdial", "started", sha256(name.encode()).hexdigest()[:16] + suffix)


def start(mcpdial, server, *options):
    """Gives the id of the background process."""
    return mcpdial("start", server, "--as", "it", "--json", *options).json["pid"]


def server_pids(mcpdial):
    return noted_pids(mcpdial.folder / "servers.pids", 1, 60)


def gone(mcpdial, *words):
    error = mcpdial(*words or ("call", "it", "note", "text=late"), "--json", status=3).events[-1]["error"]
    assert error["type"] == "StateLostError" and "is gone" in error["message"]
    return error


def wait_for_note(mcpdial, text):
    eventually(lambda: text in mcpdial("read", "it", "notes://all").out, 60)


def test_state_lasts_from_start_to_stop(mcpdial, version):
    process = start(mcpdial, notes(version))
    assert mcpdial("call", "it", "note", "text=a").out == "a"
    assert json.loads(mcpdial("call", "it", "note", "text=b", "--json").out)["content"][0]["text"] == "a b"
    assert mcpdial("shell", "it", stdin=b"read notes://all\ncall note text=c\n").out == "a b\na b c\n"
    assert "Review 3" in mcpdial("prompt", "it", "review").out
    about = mcpdial("info", "it", "--json").json
    assert (about["serverInfo"]["name"], about["protocolVersion"]) == ("notes", version)
    (row,) = mcpdial("servers", "--json").json["started"]
    assert (row["name"], row["state"], row["pid"], row["idleSeconds"]) == ("it", "started", process, 3600)
    assert mcpdial("stop", "it").out == "Stopped it.\n"
    (server,) = server_pids(mcpdial)
    assert not is_alive(server)
    eventually(lambda: not is_alive(process))
    assert "There is no server 'it'" in mcpdial("list", "it", status=2).err
    assert mcpdial("stop", "it", "--json").json == {"stopped": False}
    assert {path.suffix for path in file_of(mcpdial, "it").parent.iterdir()} <= {".lock", ".turn"}


def test_questions_roots_and_progress(mcpdial, version):
    start(mcpdial, notes(version), "--root", ".")
    assert mcpdial("call", "it", "ask", "--answer", "zip=01").out == "{'zip': '01'}"
    assert "'02'" in mcpdial.terminal("call", "it", "ask").answer("zip", "02\n").answer("Send?", "\n").finish().text
    assert mcpdial("call", "it", "roots", "--root", "a://b").out == "a://b"
    assert mcpdial("call", "it", "roots").out == mcpdial.folder.as_uri()
    screen = mcpdial.terminal("call", "it", "wait_for", "text=go").answer("halfway", "")
    mcpdial("call", "it", "note", "text=go")
    assert "saw go" in screen.finish().text


def test_a_question_that_cannot_be_taken_points_to_answer(mcpdial, version):
    start(mcpdial, notes(version))
    assert mcpdial("call", "it", "ask", status=1 if version == LEGACY else 4).err.count("with --answer") == 1


def test_a_later_command_collects_a_task(mcpdial, version):
    start(mcpdial, notes(version))
    kept, unwanted = (mcpdial("call", "it", "job", f"text={each}", "--detach").out.strip() for each in ("go", "no"))
    assert mcpdial("task", "it", "--json", "--", kept).json["status"] == "working"
    mcpdial("task", "it", "--", unwanted, "cancel")
    wait_for_note(mcpdial, "cancelled")
    mcpdial("call", "it", "note", "text=go")
    assert mcpdial("task", "it", "--", kept, "result").out == "saw go"
    asking = mcpdial("call", "it", "asking_job", "--detach").out.strip()
    assert mcpdial("task", "it", "--answer", "zip=3", "--", asking, "result").out == "{'zip': '3'}"


def test_a_question_that_is_left_open_does_not_cost_the_task(mcpdial, version):
    start(mcpdial, notes(version))
    task = mcpdial("call", "it", "asking_job", "--detach").out.strip()
    assert "Where to?" in mcpdial("task", "it", task, "result", "--answer", "zpi=3", status=2).err
    mcpdial.terminal("task", "it", task, "result").answer("zip", "\x03").finish(130)
    assert mcpdial("task", "it", task, "result", "--answer", "zip=3").out == "{'zip': '3'}"


def test_a_call_ends_with_its_command(mcpdial):
    start(mcpdial, notes(LEGACY))
    call = mcpdial.start("call", "it", "wait_for", "text=never")
    wait_for_note(mcpdial, "waiting")
    call.kill()
    wait_for_note(mcpdial, "cancelled")
    mcpdial("call", "it", "wait_for", "text=never", "--max-time", "0.5", status=6)
    wait_for_note(mcpdial, "waiting cancelled waiting cancelled")


def test_stop_ends_a_call(mcpdial):
    start(mcpdial, notes())
    call = mcpdial.start("call", "it", "wait_for", "text=never", "--json")
    wait_for_note(mcpdial, "waiting")
    mcpdial("stop", "it")
    error = mcpdial.finish(call, 3).events[-1]["error"]
    assert "it was stopped" in error["message"] and error["mayHaveRun"]


def test_starts_at_once_give_one_process(mcpdial):
    starts = [mcpdial.start("start", notes(), "--as", "it", "--json") for _ in range(3)]
    said = [mcpdial.finish(each).json for each in starts]
    assert len({each["pid"] for each in said}) == len(server_pids(mcpdial)) == 1
    assert sorted(each["alreadyStarted"] for each in said) == [False, True, True]
    assert "with other options" in mcpdial("start", notes(), "--as", "it", "-e", "A=1", status=2).err
    assert "goes on `mcpdial start`" in mcpdial("list", "it", "-e", "A=1", status=2).err


def test_it_expires_but_not_under_a_task(mcpdial):
    process = start(mcpdial, notes(), "--idle", "4")
    task = mcpdial("call", "it", "job", "text=never", "--detach").out.strip()
    time.sleep(5.5)
    mcpdial("task", "it", "--", task, "cancel")
    eventually(lambda: not living([process, *server_pids(mcpdial)]), 60)
    assert "idle for 4 s" in gone(mcpdial)["message"]


@pytest.mark.parametrize(("number", "why"), [(signal.SIGKILL, "has died"), (signal.SIGTERM, "by a signal")])
def test_a_killed_one_leaves_no_server_and_is_not_replaced(mcpdial, number, why):
    process = mcpdial("start", "it", "--config", mcpdial.configure("own.json", it=entry()), "--json").json["pid"]
    mcpdial("call", "it", "note", "text=a")
    os.kill(process, number)
    eventually(lambda: not living([process, *server_pids(mcpdial)]), 60)
    for words in (("list", "it"), ("list", "it", "--config", "own.json")):
        error = gone(mcpdial, *words)
        assert why in error["message"] and "`mcpdial start it`" in error["message"] and not error["mayHaveRun"]
    assert why in mcpdial("servers").out and len(server_pids(mcpdial)) == 1
    assert mcpdial("servers", "--json").json["started"][0]["pid"] is None
    assert "earlier state" in mcpdial("start", "it", "--config", "own.json").err
    assert mcpdial("call", "it", "note", "text=b").out == "b"


def test_a_crash_is_told_to_the_call_and_to_the_next(mcpdial, version):
    process = start(mcpdial, notes(version))
    during, after = gone(mcpdial, "call", "it", "crash"), gone(mcpdial)
    assert during["mayHaveRun"] and not after["mayHaveRun"]
    assert "is gone: the server exited with status 7." in after["message"] and "out of cheese" in after["message"]
    eventually(lambda: not is_alive(process), 60)
    assert len(server_pids(mcpdial)) == 1 and "out of cheese" in mcpdial("servers", "--log", "it").out


def test_a_crash_is_told_to_one_who_waits_for_a_task(mcpdial, version):
    start(mcpdial, notes(version))
    task = mcpdial("call", "it", "job", "text=never", "--detach").out.strip()
    waiting = mcpdial.start("task", "it", "--trace", "--", task, "result")
    assert any(b'"tasks/' in line for line in waiting.stderr)
    os.kill(server_pids(mcpdial)[0], signal.SIGKILL)
    assert "is gone: the server was killed" in mcpdial.finish(waiting, 3).err


def test_watch(mcpdial, version):
    start(mcpdial, notes(version))
    watching = mcpdial.start("watch", "it", "notes://all", "--count", "1", "--json")
    assert b"watching" in watching.stderr.readline()
    mcpdial("call", "it", "note", "text=a")
    assert mcpdial.finish(watching).json["params"] == {"uri": "notes://all"}


def test_advice_fits_a_started_server(mcpdial):
    assert "not a valid number of seconds" in mcpdial("start", "demo", "--idle", "nan", status=2).err
    start(mcpdial, "demo")
    assert "'it' is a started server, which this command does not use" in mcpdial("check", "it", status=2).err
    for server in ("it", "demo"):
        assert "does not declare tasks" in mcpdial("task", server, "1", status=4).err


def test_a_lost_session(mcpdial, scripted):
    server = scripted("json", LEGACY)
    start(mcpdial, server)
    mcpdial("call", "it", "echo")
    server.sessions.clear()
    assert "ended the session" in gone(mcpdial, "call", "it", "echo")["message"]
    (handshake,) = server.seen("initialize")
    assert handshake.params["capabilities"].keys() & {"elicitation", "roots", "sampling"} == {"elicitation", "roots"}


def test_a_server_at_a_url_costs_no_imports_and_fails_as_it_would_directly(mcpdial):
    server = Server()
    server.tool(lambda: "here", name="quick")
    with server.serve_http() as url:
        start(mcpdial, url)
        run = mcpdial.finish(mcpdial.start("call", "it", "quick", wrapper=[sys.executable, "-X", "importtime"]))
        assert run.out == "here" and "mcpdial._background.target" in run.err
        assert not any(slow in run.err for slow in ("aiohttp", "filelock", "mcpdial.server", "mcpdial.hub"))
    assert mcpdial("call", "it", "quick", "--json", status=3).events[-1]["error"]["type"] == "TransportError"


def test_a_changed_configuration(mcpdial):
    own = entry(env={"API_KEY": "${KEY}"}, disabledTools=["crash"])
    mcpdial.configure(it=own)
    mcpdial("trust", "--yes")
    mcpdial.env["KEY"] = SECRET
    first = mcpdial("start", "it", "--json").json["pid"]
    mcpdial("request", "it", "tools/call", "name=crash", status=4)
    mcpdial.env["KEY"] = "another"
    assert "a variable" in gone(mcpdial)["message"]
    del mcpdial.env["KEY"]
    mcpdial.configure(it=own, unrelated=entry())
    assert mcpdial("call", "it", "note", "text=a").out == "a"
    for servers in ({}, {"it": own | {"disabled": True}}, {"it": entry()}):
        mcpdial.configure(**servers)
        assert ".mcp.json has changed" in gone(mcpdial)["message"]
    assert mcpdial("servers", "--json").json["started"][0]["state"] == "gone"
    mcpdial("trust", "--yes")
    mcpdial("start", "it")
    assert mcpdial("call", "it", "note", "text=b").out == "b" and not is_alive(first)


def test_another_project_does_not_get_this_ones_server(mcpdial):
    mcpdial("start", "it", "--config", mcpdial.configure("own.json", it=entry()))
    mcpdial("call", "it", "note", "text=a")
    (other := mcpdial.home / "other").mkdir()
    mcpdial.folder = other
    assert mcpdial("call", "it", "note", "text=b").out == "a b"
    mcpdial.configure(it=entry())
    assert f"also a server in {other}" in mcpdial("call", "it", "note", "text=c", status=2).err
    assert mcpdial("call", "it", "note", "text=d", "--config", ".mcp.json").out == "d"
    assert "Choose another" in mcpdial("start", "demo", "--as", "it", status=2).err


def test_a_failed_start_leaves_nothing(mcpdial):
    run = mcpdial("start", Stdio(sys.executable, "-c", "exit('no licence')"), "--as", "it", status=3)
    assert "no licence" in run.err and not file_of(mcpdial, "it").exists()
    assert "--as NAME" in mcpdial("start", notes(), status=2).err
    assert "short name" in mcpdial("start", "demo", "--as", "stdio:x", status=2).err


SILENT = "import os, time; print(os.getpid(), file=open('servers.pids', 'a'), flush=True); time.sleep(600)"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_start_that_is_given_up_leaves_no_server(mcpdial, number):
    starting = mcpdial.start("start", Stdio(sys.executable, "-c", SILENT), "--as", "it")
    pids = server_pids(mcpdial)
    assert "still starting" in mcpdial("list", "it", status=3).err
    starting.send_signal(number)
    mcpdial.finish(starting, 130 if number == signal.SIGINT else -number)
    eventually(lambda: not living(pids), 60)


def test_the_log_and_the_record_have_no_secret(mcpdial):
    run = mcpdial("start", notes(), "--as", "it", "-e", f"API_KEY={SECRET}", "--trace")
    assert "open the door" in run.err and "tools/list" in run.err
    mcpdial("call", "it", "note", "text=a")
    eventually(lambda: "noted a, with ***" in mcpdial("servers", "--log", "it").out, 60)
    assert any('"name": "note"' in line for line in mcpdial("servers", "--log", "it", "--json").json["lines"])
    record = file_of(mcpdial, "it")
    assert not any(SECRET.encode() in path.read_bytes() for path in record.parent.iterdir() if path.is_file())
    assert file_of(mcpdial, "it", ".key").read_text() not in record.read_text()


@pytest.mark.parametrize("is_unix", [True, False])
def test_only_one_who_can_read_the_key_is_served(mcpdial, is_unix):
    if not is_unix:  # as on Windows
        mcpdial.env["XDG_DATA_HOME"] = str(mcpdial.home / ("long" * 25))
    start(mcpdial, notes(LEGACY))
    record = file_of(mcpdial, "it")
    address = json.loads(record.read_text())["address"]
    assert isinstance(address, str) == is_unix
    assert [stat.S_IMODE(each.stat().st_mode) for each in (record.parent, record.with_suffix(".key"))] == [0o700, 0o600]
    with socket.socket(socket.AF_UNIX if is_unix else socket.AF_INET) as stranger:
        stranger.connect(address if is_unix else ("127.0.0.1", address))
        stranger.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'.ljust(63) + b"\n")
        assert stranger.recv(100) == b""
    assert mcpdial("call", "it", "note", "text=a").out == "a"


def test_nothing_is_sent_to_another_program_at_its_address(mcpdial):
    start(mcpdial, notes())
    record = file_of(mcpdial, "it")
    stored = record.read_text()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        record.write_text(json.dumps(json.loads(stored) | {"address": listener.getsockname()[1]}))
        call = mcpdial.start("call", "it", "note", "text=private")
        with listener.accept()[0] as peer:
            peer.sendall(peer.recv(64, socket.MSG_WAITALL))
            assert peer.recv(100) == b""
    run = mcpdial.finish(call, 3)
    record.write_text(stored)
    assert "does not know the key" in run.err


def test_it_ends_if_its_files_are_removed(mcpdial):
    process = start(mcpdial, notes())
    shutil.rmtree(file_of(mcpdial, "it").parent)
    eventually(lambda: not living([process, *server_pids(mcpdial)]), 60)


def test_the_stored_format(mcpdial):
    (record := file_of(mcpdial, "browser")).parent.mkdir(parents=True)
    stored = Path(__file__).with_name("fixtures").joinpath("started-1.json").read_text()
    for text, problem in ((stored.replace('"version": 1', '"version": 2'), "format version 2"), ("{", "is damaged")):
        record.write_text(text)
        assert problem in mcpdial("list", "browser", status=2).err
        assert problem in mcpdial("servers").err and record.read_text() == text
    record.write_text(stored)
    assert "idle for 3600 s" in gone(mcpdial, "list", "browser")["message"]
    assert mcpdial("stop", "browser", "--json").json["stopped"] and not record.exists()
