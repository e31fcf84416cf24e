"""Released servers are recorded, ended, and replayed."""

import pytest

from mcpdial import Stdio
from mcpdial.testing import record, replay
from tests.interop import test_features as features
from tests.interop.servers import EVERYTHING, SERVERS
from tests.support import eventually
from tests.support.runtimes import RUNTIMES, BlockingProxy

HANDLERS = {"on_elicitation": features.elicit, "on_sampling": features.sample, "roots": ["/home/ada/notes"]}


@pytest.fixture
def both(tmp_path):
    """Records once, since the servers are slow to start, and replays on each runtime."""

    def run(name, program, **options):
        def outcome(target, kind=RUNTIMES[0]):
            runtime = kind()
            try:
                with BlockingProxy(runtime, runtime.client_type(target, **options)) as client:
                    return program(client)
            finally:
                runtime.stop()

        with SERVERS[name].start(tmp_path) as real, record(real, tmp_path / "recording.json") as target:
            live = outcome(target)
        for kind in RUNTIMES:
            assert outcome(replay(tmp_path / "recording.json"), kind) == live
        return live

    return run


@pytest.mark.parametrize("name", SERVERS)
def test_every_server(both, name):
    tool, arguments, said = SERVERS[name].call

    def program(client):
        return client.protocol_version, client.server_info, client.list_tools(), client.call_tool(tool, arguments)

    assert said in both(name, program)[-1].text


@pytest.mark.parametrize("name", [*features.EVERYTHING, "sdk2-stdio", "sdk2-http"])
def test_progress_timeouts_questions_events_and_logs(both, name):
    def program(client):
        features.check_progress(client)
        features.check_cancellation(client)
        features.check_input(client)
        features.check_updates(client)
        logs.clear()
        client.call_tool("toggle-simulated-logging")
        eventually(lambda: any("level" in str(log.data) for log in logs))
        client.call_tool("toggle-simulated-logging")
        return client.call_tool("get-structured-content", {"location": "Chicago"}, into=features.Weather)

    logs = []
    assert both(name, program, log_level="debug", on_log=logs.append, **HANDLERS) == features.Weather(36, 82)


@pytest.mark.parametrize("name", ["everything-stdio", "everything-http"])
def test_a_task_that_asks(both, name):
    def program(client):
        return client.call_tool("simulate-research-query", {"topic": "python", "ambiguous": True}).text

    assert "snake" in both(name, program, **HANDLERS)


def test_a_server_that_shows_its_environment(connect, tmp_path):
    env = {"SERVICE_KEY": "hush-hush-1", "DSN": "postgres://app:hush-hush-2@db/app"}
    with record(Stdio(*EVERYTHING, "stdio", env=env), tmp_path / "recording.json") as target:
        assert connect(target).call_tool("get-env").text.count("hush-hush") == 2
    assert "hush" not in (tmp_path / "recording.json").read_text()
    assert '"SERVICE_KEY": "__SECRET_' in connect(replay(tmp_path / "recording.json")).call_tool("get-env").text
