"""One program, the same on server-everything and on a stateless server of the official SDK."""

import os
import shutil
from dataclasses import dataclass

import pytest

from mcpdial import CreateMessageResult, ElicitResult, RequestTimeoutError, Task, TextContent
from tests.interop.servers import SERVERS, listening
from tests.support import STATELESS, eventually, free_port

DOCUMENT = "demo://resource/static/document/architecture.md"
EVERYTHING = ["everything-stdio", "everything-http", "everything-sse"]


def elicit(params):
    fields = params.requested_schema.get("properties", {})
    if "interpretation" in fields:
        return ElicitResult(action="accept", content={"interpretation": fields["interpretation"]["oneOf"][1]["const"]})
    return ElicitResult(action="accept", content={"name": "Ada"})


def sample(params):
    return CreateMessageResult(content=TextContent(text=f"I heard {params.messages[0].content.text}"), model="parrot")


@dataclass
class Weather:
    temperature: float
    humidity: float


def check_progress(client):
    steps = []
    arguments = {"duration": 0.3, "steps": 3}
    assert "completed" in client.call_tool("trigger-long-running-operation", arguments, on_progress=steps.append).text
    assert [(step.progress, step.total) for step in steps] == [(1, 3), (2, 3), (3, 3)]


def check_cancellation(client):
    with pytest.raises(RequestTimeoutError):
        client.call_tool("trigger-long-running-operation", {"duration": 1, "steps": 1}, timeout=0.2)
    assert "5" in client.call_tool("get-sum", {"a": 2, "b": 3}).text


def check_input(client):
    assert "Ada" in client.call_tool("trigger-elicitation-request").text
    assert "I heard" in client.call_tool("trigger-sampling-request", {"prompt": "hello"}).text
    assert "file:///home/ada/notes" in client.call_tool("get-roots-list").text


def check_updates(client):
    with client.listen(resources=[DOCUMENT]) as events:
        assert events.agreed.resources == [DOCUMENT]
        client.call_tool("toggle-subscriber-updates")
        assert events.next(20).uri == DOCUMENT
        client.call_tool("toggle-subscriber-updates")


@pytest.mark.parametrize("name", [*EVERYTHING, "sdk2-stdio", "sdk2-http"])
def test_the_same_program_on_both_eras(connect, servers, tmp_path, name):
    logs = []
    handlers = {"on_elicitation": elicit, "on_sampling": sample, "roots": ["/home/ada/notes"], "on_log": logs.append}
    client = connect(servers.enter_context(SERVERS[name].start(tmp_path)), log_level="debug", **handlers)
    for check in (check_progress, check_cancellation, check_input, check_updates):
        check(client)
    assert client.call_tool("get-structured-content", {"location": "Chicago"}, into=Weather) == Weather(36, 82)
    assert "Architecture" in client.read_resource(DOCUMENT).text
    client.call_tool("toggle-simulated-logging")
    eventually(lambda: any("level" in log.data for log in logs))
    client.call_tool("toggle-simulated-logging")


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_tool_that_must_be_a_task(connect, servers, tmp_path, name):
    asked = []
    client = connect(
        servers.enter_context(SERVERS[name].start(tmp_path)),
        on_elicitation=lambda params: asked.append(params) or elicit(params),
        url_elicitation=True,
    )
    kept, dropped = (client.start_task("simulate-research-query", {"topic": topic}) for topic in ("tea", "mud"))
    assert isinstance(kept, Task)
    client.cancel_task(dropped)
    assert client.get_task(dropped).status == "cancelled"
    report = client.call_tool("simulate-research-query", {"topic": "python", "ambiguous": True})
    assert (len(asked), "snake" in report.text) == (1, True)
    assert "tea" in client.task_result(kept.task_id).text
    for by_error in (False, True):
        url = f"https://example.com/{by_error}"
        client.call_tool("trigger-url-elicitation", {"url": url, "errorPath": by_error}).raise_for_error()
        assert asked[-1].url == url


NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    log_format replicas '$http_mcp_method $upstream_addr';
    access_log access.log replicas;
    upstream mcp { server %s; server %s; }
    server { listen 127.0.0.1:%d; location / { proxy_pass http://mcp; proxy_set_header Host $http_host; } }
}
"""


def test_the_rounds_of_one_call_may_reach_different_replicas(connect, servers, tmp_path):
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    assert nginx, "this test needs nginx"
    replicas = [servers.enter_context(SERVERS["sdk2-http"].start(tmp_path)).split("/")[2] for _ in range(2)]
    port = free_port()
    (tmp_path / "nginx.conf").write_text(NGINX % (*replicas, port))
    servers.enter_context(listening([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"], port))
    client = connect(f"http://127.0.0.1:{port}/mcp", on_elicitation=elicit, on_sampling=sample)
    assert (client.protocol_version, client.call_tool("interview").text) == (STATELESS, "I heard Ada")

    def rounds():
        lines = (tmp_path / "access.log").read_text().splitlines()
        return [line.split()[1] for line in lines if line.startswith("tools/call")]

    eventually(lambda: len(rounds()) == 3)
    assert set(rounds()) == set(replicas)
