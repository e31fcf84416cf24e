"""The official clients, through `mcpdial gateway`, on servers that we did not write."""

import json
import subprocess
import sys
import urllib.request

import pytest

from mcpdial import Stdio
from tests import peers
from tests.cli.driver import PROGRAM, server_argument
from tests.gateway.command import counter_argument, gateway_fixture  # noqa: F401
from tests.interop import test_clients
from tests.interop.servers import EVERYTHING, HERE, SERVERS
from tests.interop.test_oauth import issuer, url, user  # noqa: F401
from tests.server.callers import initialize
from tests.support import LEGACY, STATELESS
from tests.support.redis import redis_fixture  # noqa: F401

CLIENTS = {
    "python 2": [peers.program("mcp2"), HERE / "clients/python_script.py"],
    "python 1.30": [peers.program("mcp1.30"), HERE / "clients/python_script.py"],
    "typescript": [*peers.NODE, HERE / "clients/typescript_script.mjs", peers.INSTALLED / "node"],
}
ERAS = [*((name, LEGACY) for name in CLIENTS), ("python 2", STATELESS), ("typescript", STATELESS)]
SIDES = pytest.mark.parametrize("side", ["stdio", "http"])
# Each has its arguments, and something that its result says.
OF_EVERYTHING = {
    "get-sum": ({"a": 2, "b": 3}, "5"),
    "get-structured-content": ({"location": "Chicago"}, "temperature"),
    "trigger-elicitation-request": ({}, "Ada"),
    "trigger-sampling-request": ({"prompt": "Hi"}, "Hello"),
    "trigger-long-running-operation": ({"duration": 0.2, "steps": 2}, "completed"),
}


def reach(gateway, side, *words):
    if side == "stdio":
        return {"command": [PROGRAM, "gateway", *map(server_argument, words)], "env": gateway.env}
    return {"url": gateway.serve(*words), "token": gateway.token_file.read_text().strip()}


def run(client, place, *calls):
    name, version = client
    command = [*CLIENTS[name], "auto" if version == STATELESS else "legacy", json.dumps(place | {"calls": calls})]
    seen = json.loads(subprocess.check_output(command, timeout=120))
    assert seen["version"] == version
    return seen["texts"]


@pytest.fixture(params=ERAS, ids=" ".join)
def client(request):
    return request.param


@SIDES
def test_server_everything_and_a_server_with_state(gateway, client, side):
    """The second call of the toggle finds what the first has left in the session."""
    memory = peers.node_program("server-memory")
    file = gateway.configure(
        "servers.json",
        all={"command": EVERYTHING[0], "args": [*EVERYTHING[1:], "stdio"]},
        memory={"command": memory[0], "args": memory[1:], "env": {"MEMORY_FILE_PATH": str(gateway.home / "memory")}},
    )
    entity = {"name": "Ada", "entityType": "person", "observations": ["She wrote a program."]}
    *texts, started, stopped, _, graph = run(
        client,
        reach(gateway, side, "--config", file),
        *([f"all__{name}", arguments] for name, (arguments, _) in OF_EVERYTHING.items()),
        *[["all__toggle-simulated-logging", {}]] * 2,
        ["memory__create_entities", {"entities": [entity]}],
        ["memory__read_graph", {}],
    )
    for text, (_, expected) in zip(texts, OF_EVERYTHING.values(), strict=True):
        assert expected in text
    assert (started.split()[0], stopped.split()[0]) == ("Started", "Stopped") and "She wrote" in graph


@pytest.mark.parametrize("server", ["everything-http", "everything-sse"])
def test_a_bridge_to_a_session(gateway, client, server, servers, tmp_path):
    place = reach(gateway, "stdio", servers.enter_context(SERVERS[server].start(tmp_path)))
    toggle = ["toggle-simulated-logging", {}]
    started, stopped, roots = run(client, place, toggle, toggle, ["get-roots-list", {}])
    assert (started.split()[0], stopped.split()[0]) == ("Started", "Stopped") and "file:///work" in roots


def test_an_oauth_server_with_one_login_for_all_hosts(gateway, url, user):  # noqa: F811
    gateway.env |= {"BROWSER": user.env["BROWSER"], "PYTHONWARNINGS": ""}  # the browser outlives its Popen
    places = [reach(gateway, "stdio", url)]
    for number, client in enumerate(ERAS):
        assert [run(client, place, ["whoami", {}])[0].split()[0] for place in places] == ["ann"] * len(places)
        places += [] if number else [reach(gateway, "http", url)]
    assert len(user.pages()) == 1


@pytest.mark.parametrize("upstream_version", [STATELESS, LEGACY])
def test_all_that_they_do_on_our_server_directly(gateway, client, upstream_version):
    (name, version), server = client, Stdio(sys.executable, HERE / "clients/server.py")
    address = reach(gateway, "stdio", server, "--protocol-version", upstream_version)["command"]
    command = [*test_clients.CLIENTS[name], "auto" if version == STATELESS else "legacy", *address]
    expected = test_clients.expected(version)
    if upstream_version == LEGACY:  # where a list is wrapped in an object
        expected["numbers"] = {"result": [1, 2]}
    assert (
        json.loads(subprocess.check_output(command, timeout=60, env=gateway.env | {"PYTHONWARNINGS": ""})) == expected
    )


def test_replicas_share_a_session_through_the_store(gateway, redis):
    gateway.env["MCPDIAL_STORE"] = redis.url
    first, second = (gateway.serve(counter_argument(), "--no-auth") for _ in range(2))

    def post(address, message, **headers):
        headers |= {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        request = urllib.request.Request(address, json.dumps(message).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as answer:
            return answer.headers["Mcp-Session-Id"], json.load(answer)

    session, _ = post(first, initialize(LEGACY))
    call = {"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": "count"}}
    assert post(second, call, **{"Mcp-Session-Id": session})[1]["result"]["content"][0]["text"] == "1"
