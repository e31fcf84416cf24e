"""The tasks extension, and the 2025-11-25 form."""

import json
import threading

import pytest

from mcpdial import OutputValidationError, ProtocolError, RequestTimeoutError, ServerError, Task, TransportError
from tests.support import eventually
from tests.support.clock import ManualClock
from tests.support.runtimes import Cancelled
from tests.support.scripted import notification, text, tool

EXTENSION = "io.modelcontextprotocol/tasks"
ASK = {"method": "elicitation/create", "params": {"message": "Sure?", "requestedSchema": {"properties": {}}}}


class Worker:
    """Runs the tool `echo` as a task in the script's era. It ends when `outcome` is set."""

    def __init__(self, script):
        self.script, self.outcome, self.asks = script, None, False
        self.answers = []
        self._ended = threading.Event()
        script.capabilities["extensions"] = {EXTENSION: {}}
        script.capabilities["tasks"] = {"requests": {"tools": {"call": {}}}, "cancel": {}}
        script.tools = [tool("echo", execution={"taskSupport": "required"})]
        script.on("tools/call", self._create)
        script.on("tasks/get", self.state)
        script.on("tasks/result", self._result)
        script.on("tasks/update", lambda request: self.answers.extend(request.params["inputResponses"].values()) or {})
        script.on(
            "response", lambda request: self.answers.append(request.message.get("result")) or script.default(request)
        )

    def end(self, **outcome):
        self.outcome = outcome
        self._ended.set()

    def state(self, request):
        state = {"taskId": "task-1", "status": "working", "pollIntervalMs": 10}
        if self.outcome is not None:
            return state | {"status": "failed" if "error" in self.outcome else "completed"} | self.outcome
        return state | ({"status": "input_required", "inputRequests": {"q": ASK}} if self.asks else {})

    def _create(self, request):
        state = {"taskId": "task-1", "status": "working", "pollIntervalMs": 10}
        if self.script.is_stateless:
            assert EXTENSION in request.meta["io.modelcontextprotocol/clientCapabilities"]["extensions"]
            return state | {"resultType": "task"}
        assert "task" in request.params
        return {"task": state}

    def _result(self, request):
        if self.asks:
            related = {"_meta": {"io.modelcontextprotocol/related-task": {"taskId": "task-1"}}}
            request.emit({"jsonrpc": "2.0", "id": "q", "method": ASK["method"], "params": ASK["params"] | related})
        if self._ended.wait(10):
            request.answer({"jsonrpc": "2.0", "id": request.id} | self.outcome)

    def is_awaited(self):
        return self.script.wait_for("tasks/get" if self.script.is_stateless else "tasks/result")


@pytest.fixture
def worker(script):
    return Worker(script)


def test_a_call_waits_for_its_task_and_answers_it_once(connect, script, worker):
    worker.asks = True
    job = connect(script, on_elicitation=lambda params: {"action": "decline"}).start("call_tool", "echo")
    script.wait_for(*(("tasks/get", 4) if script.is_stateless else ("response",)))
    worker.end(result=text("done"))
    assert job.result().text == "done"
    assert eventually(lambda: worker.answers) == [{"action": "decline"}]
    if script.is_stateless and script.is_http:
        assert {each.headers["Mcp-Name"] for each in script.requests if "taskId" in each.params} == {"task-1"}


def test_a_task_may_outlast_the_timeout_but_not_max_time(connect, script, worker, monkeypatch):
    client, clock = connect(script), ManualClock(monkeypatch)
    client.list_tools()
    script.on("tasks/get", lambda request: clock.advance(0.04) or worker.state(request))
    script.on("tasks/result", lambda request: clock.advance(0.11))
    with pytest.raises(RequestTimeoutError, match="max_time") as caught:
        client.call_tool("echo", timeout=0.1, max_time=0.35)
    assert caught.value.may_have_run
    assert script.wait_for("tasks/cancel").params["taskId"] == "task-1"


def test_a_cancelled_call_cancels_its_task(connect, runtime, script, worker):
    worker.asks = not runtime.is_async

    def interrupt(params):
        raise KeyboardInterrupt

    client = connect(script, on_elicitation=interrupt)
    if runtime.is_async:
        job = client.start("call_tool", "echo")
        worker.is_awaited()
        job.cancel()
        with pytest.raises(Cancelled):
            job.result()
    else:
        with pytest.raises(KeyboardInterrupt):
            client.call_tool("echo")
    assert script.wait_for("tasks/cancel").params["taskId"] == "task-1"


def test_a_failed_task_raises_its_error(connect, script, worker):
    worker.end(error={"code": -32603, "message": "it broke"})
    with pytest.raises(ServerError, match="it broke"):
        connect(script).call_tool("echo")
    assert not script.seen("tasks/cancel")


def test_a_task_that_someone_else_cancels(connect, stateless):
    Worker(stateless).end(status="cancelled", statusMessage="by an operator")
    with pytest.raises(ProtocolError, match="cancelled: by an operator"):
        connect(stateless).call_tool("echo")


def test_a_task_can_be_started_and_collected_later(connect, script, worker):
    script.tools = [tool("echo", execution={"taskSupport": "optional"}, outputSchema={"type": "string"})]
    stored = json.dumps(connect(script).start_task("echo").to_dict())
    task, later = Task.from_dict(json.loads(stored)), connect(script)
    assert later.get_task(task.task_id).status == "working"
    with pytest.raises(RequestTimeoutError):
        later.task_result(task, max_time=0.2)
    assert not script.seen("tasks/cancel")
    worker.end(result={"structuredContent": 5})
    assert later.task_result(task.task_id).structured_content == 5
    with pytest.raises(OutputValidationError):
        later.task_result(task)
    later.cancel_task(task)
    assert len(script.seen("tasks/cancel")) == 1


def test_a_server_may_answer_at_once(connect, script):
    script.tools = [tool("echo", execution={"taskSupport": "required"})]
    assert connect(script).start_task("echo").text == "ok"
    assert "task" not in script.seen("tools/call")[0].params


def test_progress_follows_a_legacy_task(connect, legacy):
    worker, steps = Worker(legacy), []
    job = connect(legacy).start("call_tool", "echo", on_progress=steps.append)
    token = legacy.wait_for("tools/call").meta["progressToken"]
    worker.is_awaited().emit(notification("notifications/progress", progressToken=token, progress=1))
    worker.end(result=text("done"))
    assert (job.result().text, len(steps)) == ("done", 1)


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("outage", [lambda request: request.cut(), lambda request: request.error(-31503)])
def test_a_legacy_wait_outlasts_an_outage_but_not_a_lasting_failure(connect, legacy, outage):
    worker, client = Worker(legacy), connect(legacy)
    legacy.once("tasks/result", outage, outage, lambda request: worker.end(result=text("done")) or outage(request))
    assert client.call_tool("echo").text == "done"
    assert len(legacy.seen("tools/call")) == 1
    legacy.on("tasks/result", outage)
    with pytest.raises((TransportError, ServerError)):
        client.call_tool("echo")


@pytest.mark.parametrize("transport", ["json"])
def test_a_session_that_is_not_to_be_renewed_is_no_outage(connect, legacy):
    Worker(legacy)
    legacy.once("tasks/result", lambda request: legacy.sessions.clear() or request.cut())
    job = connect(legacy, renew_session=False, timeout=600).start("call_tool", "echo")
    with pytest.raises(TransportError, match="session has ended"):
        job.result()


@pytest.mark.parametrize("transport", ["json"])
def test_a_rate_limit_on_polls_is_waited_out_past_the_timeout(connect, stateless):
    worker, client = Worker(stateless), connect(stateless)
    worker.end(result=text("done"))
    task = client.start_task("echo")
    stateless.once("tasks/get", lambda request: request.http(429, headers={"Retry-After": "3"}))
    assert client.task_result(task, timeout=2.9).text == "done"
    stateless.once("tasks/get", lambda request: request.http(429, headers={"Retry-After": "600"}))
    with pytest.raises(TransportError, match="429"):
        client.task_result(task, max_time=300)


@pytest.mark.parametrize("transport", ["json"])
def test_a_rate_limit_does_not_lose_the_result_of_a_legacy_task(connect, legacy):
    Worker(legacy).end(result=text("done"))
    legacy.once("tasks/result", *[lambda request: request.http(429)] * 2)
    assert connect(legacy).call_tool("echo").text == "done"
    assert not legacy.seen("tasks/get")  # which would use up the next turn


@pytest.mark.parametrize("transport", ["json"])
@pytest.mark.parametrize("status", [429, 503])
def test_an_answer_to_a_task_outlasts_a_rate_limit_or_an_outage(connect, stateless, status):
    worker, asked = Worker(stateless), []
    worker.asks = True
    stateless.once(
        "tasks/update", lambda request: request.http(status), lambda _: worker.end(result=text("done")) or {}
    )
    client = connect(stateless, on_elicitation=lambda question: asked.append(question) or {"action": "decline"})
    assert (client.call_tool("echo").text, len(asked)) == ("done", 1)


@pytest.mark.parametrize("transport", ["json"])
def test_an_outage_does_not_cancel_a_task(connect, stateless):
    worker, client = Worker(stateless), connect(stateless)
    worker.end(result=text("done"))
    stateless.once("tasks/get", lambda request: request.http(503))
    assert client.call_tool("echo").text == "done"
    stateless.on("tasks/get", lambda request: request.http(503))
    with pytest.raises(TransportError, match="id is 'task-1'"):
        client.call_tool("echo", timeout=1)
    client.close()
    assert not stateless.seen("tasks/cancel")
