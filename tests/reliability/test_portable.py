"""The main uses of the server, the gateway and the command line, written so that they run on Windows too."""

import os
import shutil
import subprocess
import sys

import pytest

from mcpdial import Client, Hub, Stdio, TransportError
from mcpdial.testing import record, replay
from tests.support import eventually, free_port

PROGRAM = shutil.which("mcpdial", path=os.path.dirname(sys.executable))
TEXT = 'Größe "大"\r\n\x1a📏\n' * 20_000
SERVER = """
import os, subprocess, sys
from mcpdial.server import Context, Server

server = Server("counter")
server.skills("skills")
calls = []

@server.tool
def count() -> int:
    print("from print")
    os.write(1, b"from the descriptor")
    subprocess.run([sys.executable, "-S", "-c", "print(repr(open(0).read()))"], check=True)
    calls.append(None)
    return len(calls)

@server.tool(task=True)
async def echo(text: str, context: Context) -> str:
    return text * await context.elicit("How often?", into=int)

server.run(**({"port": int(sys.argv[1])} if sys.argv[1:] else {}))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (notes := tmp_path / "skills" / "refunds" / "more notes").mkdir(parents=True)
    (notes.parent / "SKILL.md").write_bytes(b"---\r\nname: refunds\r\ndescription: Pay back\r\n---\r\nRead on.\r\n")
    (notes / "café.md").write_bytes(b"Amount:\r\n")
    (tmp_path / "counter.py").write_text(SERVER)
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "WIN_PD_OVERRIDE_APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(tmp_path / "home"))


def mcpdial(*words, status=0, stdin=b""):
    done = subprocess.run([PROGRAM, *words], input=stdin, capture_output=True, timeout=120)
    assert done.returncode == status, done.stderr
    return done.stdout.decode().split()


def check_features(target, **options):
    with Client(target, on_elicitation=lambda _: {"action": "accept", "content": {"value": 2}}, **options) as client:
        assert [client.call_tool("count", into=int) for _ in range(2)] == [1, 2]
        assert client.call_tool("echo", {"text": TEXT}).text == 2 * TEXT
        (skill,) = client.list_skills()
        assert client.read_skill(skill, "more notes/café.md").text == "Amount:\r\n"


def is_up(url):
    try:
        Client(url).connect().close()
    except TransportError:
        return False
    return True


COUNTER = f'stdio:"{sys.executable}" counter.py'


@pytest.mark.parametrize(
    "command", [[sys.executable, "counter.py"], [PROGRAM, "gateway", COUNTER]], ids=["server", "gateway"]
)
def test_over_stdio(command):
    check_features(Stdio(*command, env=dict(os.environ)))


@pytest.mark.parametrize(
    "command",
    [[sys.executable, "counter.py"], [PROGRAM, "gateway", COUNTER, "--no-auth", "--log", "log.jsonl", "--http"]],
    ids=["server", "gateway"],
)
def test_over_http(command):
    url = f"http://127.0.0.1:{(port := free_port())}/mcp"
    with subprocess.Popen([*command, str(port)], stdin=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: is_up(url), 60)
            check_features(url)
        finally:
            process.terminate()
    eventually(lambda: not is_up(url))


def test_a_started_server_keeps_its_state_until_it_is_stopped():
    mcpdial("add", "counter", COUNTER)
    mcpdial("start", "counter")
    try:
        assert mcpdial("call", "counter", "count") == ["1"]
        assert mcpdial("shell", "counter", stdin=b"call count\r\ncall count\r\n") == ["2", "3"]
    finally:
        mcpdial("stop", "counter")
    assert mcpdial("call", "counter", "count") == ["1"]


def test_a_lazy_hub_lists_from_its_folder():
    servers = {"counter": {"command": sys.executable, "args": ["counter.py"]}}
    for state in ("ready", "idle"):
        with Hub(servers, lazy=True, lists_folder="lists") as hub:
            assert [tool.name for tool in hub.list_tools()] == ["counter__count", "counter__echo"]
            assert hub.status()["counter"].state == state


def test_a_recording_is_replayed():
    with record(Stdio(sys.executable, "counter.py"), "counter.json") as target:
        check_features(target)
    check_features(replay("counter.json"))
