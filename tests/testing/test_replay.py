"""Recording a server, and replaying it."""

import asyncio
import itertools
import json
import threading
from pathlib import Path

import pytest

from mcpdial import (
    Asgi,
    AuthError,
    Client,
    ConfigError,
    InvalidMessageError,
    RequestTimeoutError,
    ServerError,
    TransportError,
)
from mcpdial.auth import Bearer
from mcpdial.testing import Context, NotRecordedError, Server, record, recorder, replay
from tests.client.test_tasks import Worker
from tests.support import LEGACY, STATELESS, eventually
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import notification, text

FORMAT_1 = Path(__file__).with_name("recording-1.json")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recordings" / "shop.json"


@pytest.fixture
def both(connect, path):
    """Runs a program on a server and on its recording, and gives the outcome, which must be the same."""

    def run(target, program, **options):
        with record(getattr(target, "target", target), path) as recorded:
            live = program(client := connect(recorded, **options))
            client.close()
        assert program(connect(replay(path), **options)) == live
        return live

    return run


def shop(version, **options):
    server, counter = Server("shop", versions=[version], **options), itertools.count(1)

    @server.tool
    async def count() -> int:
        return next(counter)

    @server.tool
    async def weather(city: str, days: float = 1, request_id: str = "") -> str:
        return f"Sun in {city}"

    @server.tool
    async def work(name: str, context: Context) -> str:
        for step in (1, 2):
            context.progress(step, 2, name)
            context.log("info", name)
            await asyncio.sleep(0.01)
        return name

    @server.tool
    async def order(context: Context) -> str:
        count = await context.elicit("How many?", {"n": {"type": "integer"}})
        if not count.content:
            return "nothing"
        return f"{count.content['n']}, {(await context.elicit('Sure?', {})).action}"

    @server.tool
    async def grow() -> None:
        server.tool(lambda: "new", name=f"new{next(counter)}")

    @server.resource("shop://stock")
    async def stock() -> int:
        return next(counter)

    return server


@pytest.fixture
def target(serve, version):
    return serve(shop(version, page_size=2))


def names(client, **options):
    return [tool.name for tool in client.list_tools(**options)]


@pytest.mark.parametrize("transport", ["stdio", "json", "in-process"])
def test_answers_pages_and_errors_come_in_their_order(both, target, version, path):
    def program(client):
        with pytest.raises(ServerError) as refusal:
            client.read_resource("shop://nothing")
        counts = [client.call_tool("count").text, client.read_resource("shop://stock").text]
        counts += [client.read_resource("shop://stock").text, client.call_tool("count").text]
        return client.protocol_version, client.server_info.name, len(names(client)), counts, refusal.value.message

    assert both(target, program)[:4] == (version, "shop", 5, ["1", "2", "3", "4"])
    assert '"nextCursor": "cursor-1"' in path.read_text()


def test_concurrent_calls_keep_their_progress_in_any_order(connect, target, path):
    def program(target, order):
        logs, steps = [], {name: [] for name in order}
        client = connect(target, on_log=logs.append, log_level="info")
        jobs = [client.start("call_tool", "work", {"name": name}, on_progress=steps[name].append) for name in order]
        assert [job.result().text for job in jobs] == list(order)
        for name in order:
            assert [(step.progress, step.message) for step in steps[name]] == [(1, name), (2, name)]
        eventually(lambda: sorted(log.data for log in logs) == list("aabbcc"))

    with record(target, path) as recorded:
        program(recorded, "abc")
    program(replay(path), "cab")


def test_questions_are_asked_again_and_the_answers_choose_the_result(connect, target, path):
    def order(client, *given):
        answers[:] = [{"action": "accept", "content": each} if each is not None else declined for each in given]
        return client.call_tool("order").text

    answers, declined, asked = [], {"action": "decline"}, []
    handler = {"on_elicitation": lambda params: asked.append(params.message) or answers.pop(0)}
    cases = [(({"n": 6}, {}), "6, accept"), ((None,), "nothing"), (({"n": 6}, None), "6, decline")]
    with record(target, path) as recorded:
        client = connect(recorded, **handler)
        assert [order(client, *given) for given, _ in cases] == [result for _, result in cases]
    client = connect(replay(path), **handler)
    asked.clear()
    for given, result in reversed(cases):
        assert order(client, *given) == result
    assert asked == ["How many?", "Sure?", "How many?", "How many?", "Sure?"]
    with pytest.raises(NotRecordedError, match=r'(?s)Asked: .*"n": 7.*Nearest: .*"n": 6.*differ in: \S*content\.n'):
        order(connect(replay(path), **handler), {"n": 7})


def test_concurrent_questions(both, target):
    def program(client):
        jobs = [client.start("call_tool", "order") for _ in range(3)]
        return [job.result().text for job in jobs]

    def accept(params):
        return {"action": "accept", "content": {"n": 2} if params.message == "How many?" else {}}

    assert both(target, program, on_elicitation=accept) == ["2, accept"] * 3


def test_an_event_comes_after_the_call_that_caused_it(both, target):
    def program(client):
        with client.listen(tools=True) as events:
            before = names(client)
            with pytest.raises(TimeoutError):
                events.next(0.05)
            client.call_tool("grow")
            return events.next(10).method, set(names(client)) - set(before)

    assert both(target, program) == ("notifications/tools/list_changed", {"new1"})


def test_an_event_with_no_cause_comes_after_listening_begins(connect, serve, version, path):
    def program(target, cause):
        client = connect(target)
        client.list_tools()
        with client.listen(tools=True) as events:
            cause()
            return events.next(10).method

    with record(serve(server := shop(version)), path) as recorded:
        live = program(recorded, lambda: server.changed("tools"))
    assert program(replay(path), lambda: None) == live


@pytest.mark.parametrize(("recorded_reads", "replayed_reads"), [(1, 3), (3, 1)])
def test_reads_follow_the_calls_however_often_they_are_made(path, version, recorded_reads, replayed_reads):
    def program(target, reads):
        with Client(target) as client:
            for size in (5, 6, 7):
                assert [len(names(client, fresh=True)) for _ in range(reads)] == [size] * reads
                client.call_tool("grow")

    with record(shop(version), path) as recorded:
        program(recorded, recorded_reads)
    program(replay(path), replayed_reads)


def test_a_task_with_a_question(connect, script, path):
    def program(target):
        def answer(params):
            threading.Timer(0.05, worker.end, kwargs={"result": text("done")}).start()
            asked.append(params.message)
            return {"action": "accept"}

        asked = []
        return connect(target, on_elicitation=answer).call_tool("echo").text, asked

    worker = Worker(script)
    worker.asks = True
    with record(script.target, path) as recorded:
        assert program(recorded) == ("done", ["Sure?"])
    if script.is_stateless:
        path.write_text(path.read_text().replace('"pollIntervalMs": 10', '"pollIntervalMs": 3600000'))
    assert program(replay(path)) == ("done", ["Sure?"])


def test_failures_and_silence(both, script):
    def outcome(client, **options):
        with pytest.raises((TransportError, InvalidMessageError, RequestTimeoutError)) as info:
            client.call_tool("echo", **options)
        return type(info.value), getattr(info.value, "may_have_run", None)

    def program(client):
        first = client.call_tool("echo").text
        return first, outcome(client, timeout=0.2), outcome(client), outcome(client), client.call_tool("echo").text

    def invalid(request):
        request.answer({"id": request.id, "result": {}})

    script.once("tools/call", text("first"), lambda request: None, invalid, lambda request: request.cut())
    failures = (RequestTimeoutError, True), (InvalidMessageError, None), (TransportError, True)
    assert both(script, program) == ("first", *failures, "ok")


def test_http_refusals_and_retries(both, scripted, version):
    def program(client):
        with pytest.raises(AuthError) as info:
            client.call_tool("echo")
        return info.value.status, client.call_tool("echo").text

    script = scripted("json", version)
    script.once("tools/call", lambda r: r.http(403), lambda r: r.http(429, headers={"Retry-After": "0.01"}))
    assert both(script, program) == (403, "ok")


@pytest.mark.parametrize("probe", [lambda request: None, lambda request: request.cut()], ids=["silent", "fatal"])
def test_a_legacy_server_that_does_not_answer_the_probe(both, scripted, probe, monkeypatch):
    monkeypatch.setattr("mcpdial.client.connection.negotiation.PROBE_WAIT", 0.05)
    (script := scripted("stdio", LEGACY)).on("server/discover", probe)
    assert both(script, lambda client: client.call_tool("echo").text) == "ok"


def test_a_legacy_server_that_dies_in_the_handshake_after_the_probe(both, scripted, monkeypatch):
    monkeypatch.setattr("mcpdial.client.connection.negotiation.PROBE_WAIT", 0.05)
    (script := scripted("stdio", LEGACY)).once("initialize", lambda request: request.cut())
    script.on("server/discover", lambda request: None)
    assert both(script, lambda client: client.call_tool("echo").text) == "ok"


def test_a_list_that_announces_a_change_does_so_once(connect, legacy, path):
    def announce(request):
        request.emit(notification("notifications/tools/list_changed"))
        return {"tools": []}

    legacy.on("tools/list", announce)
    with record(legacy.target, path) as recorded:
        connect(recorded).list_tools()
    heard = []
    client = connect(replay(path), on_notification=heard.append)
    for _ in range(3):
        client.list_tools(fresh=True)
    client.close()
    assert len(heard) == 1


@pytest.mark.parametrize("is_http", [True, False])
def test_each_user_gets_their_own_answers(runtime, connect, version, path, is_http):
    def count(client, name):
        view = client.for_user(name, **{"auth": Bearer(f"{name}-{id(client)}")} if is_http else {})
        return BlockingProxy(runtime, view).call_tool("count").text

    with record(Asgi(shop(version)) if is_http else shop(version), path) as recorded:
        client = connect(recorded)
        assert [count(client, name) for name in ("ann", "bob", "ann")] == ["1", "2", "3"]
    client = connect(replay(path))
    assert [count(client, name) for name in ("bob", "ann", "ann")] == ["2", "1", "3"]
    with pytest.raises(NotRecordedError, match="differ in: user"):
        count(client, "eve")


def test_a_hub_is_recorded_and_replayed(open_hub, target, version, tmp_path):
    def program(a, b):
        hub = open_hub({"a": a, "b": b})
        outcome = names(hub), [hub.call_tool(f"{name}__count").text for name in "aab"]
        hub.close()
        return outcome

    with record(target, tmp_path / "a.json") as a, record(shop(version), tmp_path / "b.json") as b:
        live = program(a, b)
    assert program(replay(tmp_path / "a.json"), replay(tmp_path / "b.json")) == live
    assert live[1] == ["1", "2", "1"]


@pytest.fixture
def recorded(path, version):
    with record(shop(version), path) as target, Client(target) as client:
        for city in ("Oslo", "Paris", "Lima"):
            meta = {"traceparent": "00-aa-bb-01", "progressToken": "first"}
            client.call_tool("weather", {"city": city, "days": 2, "request_id": "r1"}, meta=meta)
    return path


def test_what_differs_between_runs_is_not_compared(connect, recorded):
    client = connect(replay(recorded, ignore="request_id"), client_info={"name": "other", "version": "9"})
    arguments = {"request_id": "r2", "days": 2.0, "city": "Lima"}
    assert client.call_tool("weather", arguments, meta={"traceparent": "00-cc-dd-01"}).text == "Sun in Lima"
    with pytest.raises(NotRecordedError, match=r"differ in: params\._meta\.tenant"):
        client.call_tool("weather", arguments | {"city": "Oslo"}, meta={"tenant": "acme"})


def test_the_name_of_a_tool_is_compared_whatever_is_ignored(connect, recorded):
    client, arguments = connect(replay(recorded, ignore=["name"])), {"city": "Oslo", "days": 2, "request_id": "r1"}
    with pytest.raises(NotRecordedError, match=r"differ in: params\.name"):
        client.call_tool("count", arguments)
    assert client.call_tool("weather", arguments | {"name": "any"}).text == "Sun in Oslo"


def test_a_request_that_was_not_recorded_shows_the_nearest(connect, recorded):
    client, arguments = connect(replay(recorded)), {"city": "Pariss", "days": 2, "request_id": "r1"}
    with pytest.raises(NotRecordedError) as info:
        client.call_tool("weather", arguments)
    first, asked, nearest, difference = str(info.value).splitlines()
    assert first.startswith("shop.json: this tools/call was not recorded.")
    assert ('"Pariss"' in asked, '"Paris"' in nearest) == (True, True)
    assert difference == "They differ in: params.arguments.city"
    with pytest.raises(NotRecordedError, match="this prompts/list was not recorded"):
        client.list_prompts()
    client.call_tool("weather", arguments | {"city": "Oslo"})
    with pytest.raises(NotRecordedError, match="recorded once, and is asked for again"):
        client.call_tool("weather", arguments | {"city": "Oslo"})


@pytest.mark.parametrize("pinned", [STATELESS, LEGACY])
def test_a_client_ends_up_in_the_recorded_version(path, pinned):
    with record(Server(), path) as target, Client(target, protocol_version=pinned) as client:
        client.list_tools()
    for wanted in ("auto", STATELESS, LEGACY):
        with Client(replay(path), protocol_version=wanted) as client:
            assert (client.protocol_version, client.list_tools()) == (pinned, [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_format_1(path, encoding):
    path.parent.mkdir()
    path.write_text(FORMAT_1.read_text("utf-8"), encoding, newline="\r\n")
    target, steps = replay(path), []
    for version in (STATELESS, LEGACY):
        answer = {"action": "accept", "content": {"n": 6}}
        with Client(target, protocol_version=version, on_elicitation=lambda _, answer=answer: answer) as client:
            with client.listen(tools=True) as events:
                result = client.call_tool("order", {"api_key": "mine"}, on_progress=steps.append)
                assert events.next(10).method == "notifications/tools/list_changed"
            assert (client.protocol_version, result.text) == (version, "6 figs for mine")
            with pytest.raises(ServerError):
                client.for_user("ann").read_resource("shop://nothing")
    assert len(steps) >= 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file.*record()"),
        ("", "line 1"),
        ('{"mcpServers": {}}', "no recording"),
        ('{"format": 2, "requests": {}}', "its format is 2, and this version of mcpdial reads 1"),
        ('{"format": 1, "transport": "http", "requests": [{"reslt": 1}]}', r"unknown field `reslt`.*requests\[0\]"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "bad.json").write_text(content)
    with pytest.raises(ConfigError, match=rf"bad\.json: .*{cause}"):
        replay(tmp_path / "bad.json")


def test_a_recording_that_goes_wrong_leaves_the_old_file(recorded, version, monkeypatch):
    old = recorded.read_bytes()
    with pytest.raises(LookupError), record(shop(version), recorded) as target, Client(target):
        raise LookupError
    with pytest.raises(ConfigError, match="Nothing was recorded"), record(shop(version), recorded):
        pass
    monkeypatch.setattr(recorder, "MAX_SIZE", 1 << 20)
    with pytest.raises(ConfigError, match="over 1 MiB"), record(shop(version), recorded) as target:  # noqa: SIM117
        with Client(target) as client, pytest.raises(ConfigError, match="over 1 MiB"):
            client.call_tool("weather", {"city": "x" * (2 << 20)})
    assert recorded.read_bytes() == old


def test_saving_touches_no_other_file(recorded, version):
    (other := recorded.with_suffix(".new")).write_text("mine")
    with record(shop(version), recorded) as target, Client(target) as client:
        client.list_tools()
    assert sorted(recorded.parent.iterdir()) == [recorded, other] and other.read_text() == "mine"


def test_recording_again_gives_the_same_file(path, version):
    def recording():
        with record(shop(version, secret=None, page_size=2), path) as target:  # noqa: SIM117
            with Client(target, on_elicitation=lambda _: {"action": "decline"}) as client:
                client.call_tool("order")
                client.call_tool("weather", {"city": "Zürich"})
        return path.read_text("utf-8")

    assert recording() == recording()
    assert "Zürich" in recording()
    assert json.loads(recording())["format"] == 1
