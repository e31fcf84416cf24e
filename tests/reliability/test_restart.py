"""The client outlives its server."""

import time

import pytest

from mcpdial import TransportError
from mcpdial.client.connection import connector
from tests.support import LEGACY, STATELESS, eventually
from tests.support.processes import faulty_server, is_alive, noted_pids

CRASH = {"code": "write(b'boom', 2); os._exit(4)"}


def crash(client):
    with pytest.raises(TransportError, match="status 4") as caught:
        client.call_tool("run", CRASH)
    return caught.value


def kill_while_idle(client):
    client.call_tool("run", {"code": "import threading; threading.Timer(0.05, os._exit, [4]).start()"})
    eventually(lambda: client.real._engine.own.connector.era is None)


def test_the_call_after_a_crash_starts_the_server_again_with_a_warning(connect, version, caplog):
    client = connect(faulty_server(version=version))
    pids = set()
    for _ in range(connector.MAX_CRASHES + 1):  # an answer between crashes shows that they are no loop
        pids.add(int(client.call_tool("run").text))
        assert crash(client).may_have_run
    assert len(pids) == connector.MAX_CRASHES + 1
    assert not any(map(is_alive, pids))
    assert [each.levelname for each in caplog.records if "Starting it again" in each.message] == ["WARNING"] * 5


def test_a_stateless_server_that_died_idle_is_started_with_no_error(connect):
    client = connect(faulty_server(version=STATELESS))
    kill_while_idle(client)
    assert client.call_tool("run").text


def test_a_legacy_server_that_died_idle_raises_once_that_its_state_is_lost(connect):
    client = connect(faulty_server(version=LEGACY))
    kill_while_idle(client)
    with pytest.raises(TransportError, match="state that it held is lost") as caught:
        client.call_tool("run")
    assert (caught.value.exit_code, caught.value.may_have_run) == (4, False)
    assert client.call_tool("run").text


def test_many_callers_share_one_restart(connect, version, tmp_path):
    client = connect(faulty_server(f"pids={tmp_path / 'pids'}", version=version))
    crash(client)
    jobs = [client.start("call_tool", "run") for _ in range(20)]
    assert len({job.result().text for job in jobs}) == 1
    assert len(noted_pids(tmp_path / "pids", 2)) == 2


def test_a_crash_loop_backs_off_stops_and_is_tried_again_later(connect, tmp_path, monkeypatch):
    client = connect(faulty_server(f"pids={tmp_path / 'pids'}"))
    started = time.monotonic()
    for _ in range(connector.MAX_CRASHES):
        crash(client)
    assert time.monotonic() - started >= 0.1 + 0.2 + 0.4
    with pytest.raises(TransportError, match=r"(?s)crashed 5 times in a row.*boom") as caught:
        client.call_tool("run")
    assert not caught.value.may_have_run
    assert len(noted_pids(tmp_path / "pids", 1)) == connector.MAX_CRASHES
    monkeypatch.setattr(connector, "CRASH_COOL_DOWN", 0)
    assert client.call_tool("run").text


def test_a_restart_that_fails_says_why_and_that_the_call_never_ran(connect, version, tmp_path):
    broken = tmp_path / "broken"
    client = connect(
        faulty_server(f"do=os.path.exists({str(broken)!r}) and (input(), sys.exit('bad update'))", version=version)
    )
    broken.touch()
    crash(client)
    with pytest.raises(TransportError) as caught:
        client.call_tool("run")
    assert (caught.value.stderr, caught.value.may_have_run) == ("bad update", False)
    broken.unlink()
    assert client.call_tool("run").text


def test_restarting_can_be_turned_off(connect, version, tmp_path):
    client = connect(faulty_server(f"pids={tmp_path / 'pids'}", version=version), restart=False)
    crash(client)
    with pytest.raises(TransportError, match="restart=False"):
        client.call_tool("run")
    assert len(noted_pids(tmp_path / "pids", 1)) == 1


def test_an_outage_fails_its_calls_and_no_later_ones(connect, scripted, version):
    script = scripted("json", version)
    client = connect(script)
    client.call_tool("echo")
    script.close()
    with pytest.raises(TransportError):  # this one may still meet the cut connection
        client.call_tool("echo")
    with pytest.raises(TransportError, match="cannot reach the server") as caught:
        client.call_tool("echo")
    assert not caught.value.may_have_run
    script.reopen()
    assert client.call_tool("echo").text == "ok"


def test_a_server_that_is_rolled_back_to_the_legacy_era_is_found_again(connect, scripted):
    script = scripted("json", STATELESS)
    client = connect(script)
    client.call_tool("echo")
    script.version, script.is_stateless = LEGACY, False
    script.once("tools/call", lambda request: request.http(400, b"Bad Request: Missing session ID"))
    with pytest.raises(TransportError, match="Missing session ID"):
        client.call_tool("echo")
    assert (client.call_tool("echo").text, client.protocol_version) == ("ok", LEGACY)


def test_a_forgotten_session_is_made_anew_once_for_all_callers_and_restored(connect, scripted):
    script = scripted("json", LEGACY)
    client = connect(script, log_level="info")
    client.call_tool("echo")
    client.subscribe_resource("file:///a")
    script.sessions.clear()
    jobs = [client.start("call_tool", "echo", {"n": n}) for n in range(20)]
    assert [job.result().text for job in jobs] == ["ok"] * 20
    renewed = [each for each in script.requests if each.headers["Mcp-Session-Id"] == "session-number-2"]
    assert len(script.seen("initialize")) == 2
    assert sorted(each.params["arguments"]["n"] for each in renewed if each.method == "tools/call") == list(range(20))
    restored = {each.method: each.params for each in renewed}
    assert (restored["logging/setLevel"], restored["resources/subscribe"]) == ({"level": "info"}, {"uri": "file:///a"})


def test_a_400_that_names_the_session_is_retried_once_and_no_more(connect, scripted):
    script = scripted("json", LEGACY)
    script.on("tools/call", lambda request: request.error(-32000, "No valid session ID provided", status=400))
    with pytest.raises(TransportError, match="No valid session") as caught:
        connect(script).call_tool("echo")
    assert (len(script.seen("tools/call")), caught.value.may_have_run) == (2, False)


def test_a_new_handshake_that_fails_is_reported_truly_and_tried_again(connect, scripted):
    script = scripted("json", LEGACY)
    client = connect(script)
    script.once("tools/call", lambda request: request.stream())
    waiting = client.start("call_tool", "echo")
    script.wait_for("tools/call")
    script.sessions.clear()
    script.once("initialize", lambda request: request.http(503, b"starting"))
    with pytest.raises(TransportError, match="503") as caught:
        client.call_tool("echo")
    assert not caught.value.may_have_run
    with pytest.raises(TransportError, match=r"session ended.*may have run"):
        waiting.result()
    assert client.call_tool("echo").text == "ok"


def test_the_answer_to_an_old_sessions_question_never_reaches_the_new_one(connect, scripted):
    script, asked, answers = scripted("json", LEGACY), [], {}

    async def wait_async(name):
        while name not in answers:
            await client.runtime.sleep(0.005)
        return answers[name]

    def on_elicitation(params):
        asked.append(params.message)
        if client.runtime.is_async:
            return wait_async(params.message)
        return eventually(lambda: answers.get(params.message))

    def ask(name):
        form = {"message": name, "requestedSchema": {"type": "object", "properties": {}}}
        return lambda request: request.emit({"jsonrpc": "2.0", "id": 0, "method": "elicitation/create", "params": form})

    client = connect(script, on_elicitation=on_elicitation)
    script.once("tools/call", ask("old"), ask("new"))
    old = client.start("call_tool", "echo")
    eventually(lambda: asked)
    script.sessions.clear()
    client.start("call_tool", "echo")
    eventually(lambda: len(asked) == 2)
    answers["old"] = {"action": "accept"}
    script.seen("tools/call")[0].cut()
    with pytest.raises(TransportError):
        old.result()
    answers["new"] = {"action": "decline"}
    assert script.wait_for("response").message["result"] == {"action": "decline"}
