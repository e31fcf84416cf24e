"""`--log FILE`."""

import base64
import json
import shutil
import sys
from contextlib import closing
from datetime import datetime

import pytest

from mcpdial import AuthError, Client, ConfigError, Http, McpError, Stdio
from mcpdial.auth import Bearer
from mcpdial.gateway import Gateway, log
from mcpdial.testing.demo import demo
from tests.auth.fakes import Protected, Provider
from tests.gateway.command import COUNTER, counter_argument, gateway_fixture  # noqa: F401
from tests.support import LEGACY, eventually


def steps(lines):
    return [
        (*next((key, line[key]) for key in ("from", "to") if key in line), line["message"].get("method", "answer"))
        for line in lines
        if "message" in line
    ]


def test_both_sides_in_order(gateway):
    answer = {"action": "accept", "content": {"name": "Ada"}}
    client = gateway.connect("demo", "--log", "log", protocol_version=LEGACY, on_elicitation=lambda _: answer)
    client.list_tools()
    eventually(lambda: sum("subscriptions/ack" in step[2] for step in steps(gateway.log())) == 2)
    known = len(gateway.log())
    assert client.call_tool("greet").text == "Hello, Ada!"
    lines = gateway.log()
    assert steps(lines)[0] == ("from", "caller", "initialize")
    assert steps(lines[known:]) == [
        ("from", "caller", "tools/call"),
        ("to", "upstream", "tools/call"),
        ("from", "upstream", "answer"),
        ("to", "caller", "elicitation/create"),
        ("from", "caller", "answer"),
        ("to", "upstream", "tools/call"),
        ("from", "upstream", "answer"),
        ("to", "caller", "answer"),
    ]
    times = [datetime.fromisoformat(line["time"]) for line in lines]
    assert times == sorted(times) and lines[-2]["name"] == "demo"
    assert (gateway.folder / "log").stat().st_mode & 0o777 == 0o600


def test_what_is_not_json_rpc_is_there_too(gateway):
    gateway("gateway", counter_argument(), "--log", "log", stdin=b'Content-Length: 2\xff\n{"id": 1, "method": "x"}\n')
    text, refusal, message, _ = gateway.log()
    assert (text["text"], refusal["message"]["error"]["code"]) == ("Content-Length: 2\ufffd", -32700)
    assert message["message"] == {"id": 1, "method": "x"}


def test_over_http_with_each_side_s_secrets(gateway, servers):
    provider = servers.enter_context(closing(Provider()))
    provider.access_tokens["of-the-upstream"] = {"expires": float("inf")}
    site, key = servers.enter_context(closing(Protected(provider))), "key-of-ann-0123456789"
    (gateway.folder / "keys").write_text(f"ann={key}")
    url = gateway.serve(site.url, "-H", "Authorization: Bearer of-the-upstream", "--keys", "keys", "--log", "log")
    with pytest.raises(AuthError):
        Client(url).connect()
    with pytest.raises(McpError):
        Client(f"{url}/{key}").connect()
    with Client(
        Http(f"{url}?k=in-the-query", {"X-Own": "in-a-header"}, Bearer(key)), protocol_version=LEGACY
    ) as client:
        assert client.call_tool("echo", {"note": f"mine is {key}"}).text == "Bearer of-the-upstream"
    text, lines = (gateway.folder / "log").read_text(), gateway.log()
    assert [each for each in ("of-the-upstream", key, "in-the-query", "in-a-header") if each in text] == []
    assert [line.get("http", {}).get("status") for line in lines[:3]] == [None, None, 401]
    call, forwarded = [line for line in lines if line.get("message", {}).get("method") == "tools/call"]
    assert (call["user"], forwarded["user"]) == ("ann", "ann")
    assert call["message"]["params"]["arguments"] == {"note": "mine is ***"}
    head, *rest = [line for line in lines if line.get("exchange") == call["exchange"]]
    assert head["http"]["headers"]["mcp-protocol-version"] == LEGACY and len(rest) == 3
    assert {head["http"]["headers"][name] for name in ("authorization", "mcp-session-id", "x-own")} == {"***"}


def test_credentials_in_messages_and_variables(tmp_path):
    upstream, file = Stdio(sys.executable, COUNTER, env={"DATABASE": 'an "odd" s3cret-value'}), tmp_path / "log"
    blob = {"uri": "a://b", "blob": base64.b64encode(b"token=abcdef123456").decode()}
    with Client(Gateway(upstream, log=file)) as client:
        assert "s3cret-value" in client.call_tool("variable", {"name": "DATABASE"}).text
        assert client.call_tool("echo", {"password": "hunter", "city": "Oslo"}).text == "hunter Oslo"
        client.call_tool("count", {"file": blob, "login": {"password": 90817263}})
    text = file.read_text()
    assert [each for each in ("s3cret-value", "hunter", "90817263", blob["blob"]) if each in text] == []
    assert text.count('"text":"*** Oslo"') == 2


def test_its_size_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_FILE", 20_000)
    monkeypatch.setattr(log, "MAX_MESSAGE", 5000)
    with Client(Gateway(demo, log=tmp_path / "log")) as client:
        for _ in range(30):
            client.call_tool("echo", {"text": "x" * 1000})
        assert len(client.call_tool("echo", {"text": "x" * 50_000}).text) == 50_000
        last = json.loads((tmp_path / "log").read_text().splitlines()[-1])
    assert last["bytes"] > 50_000 and list(last["message"]) == ["id"]
    files = {each.name: each.stat() for each in tmp_path.iterdir()}
    assert sorted(files) == ["log", "log.1"]
    assert all(each.st_size <= 20_000 and each.st_mode & 0o777 == 0o600 for each in files.values())


def test_it_goes_on_in_a_log_of_format_1_and_in_no_other_file(tmp_path, request):
    file = shutil.copy(request.path.parent / "format_1" / "log.jsonl", tmp_path / "log")
    file.chmod(0o644)
    earlier = file.read_text()
    with Client(Gateway(demo, log=file)):
        assert file.read_text().startswith(earlier + '{"format":1,') and file.stat().st_mode & 0o777 == 0o600
    file.write_text('{"mcpServers": {}}')
    for path, cause in {
        file: "is not a log",
        tmp_path: "is not a log",
        tmp_path / "no" / "log": "Cannot write",
    }.items():
        with pytest.raises(ConfigError, match=cause):
            Gateway(demo, log=path)
    assert file.read_text() == '{"mcpServers": {}}'


def test_a_call_does_not_fail_with_its_log(tmp_path, caplog):
    (folder := tmp_path / "logs").mkdir()
    with Client(Gateway(demo, log=folder / "log")) as client:
        folder.rename(tmp_path / "moved")
        assert client.call_tool("add", {"a": 1, "b": 2}).text == "3"
        folder.mkdir()
        client.call_tool("add", {"a": 1, "b": 2})
    assert caplog.text.count("misses messages") == 1 and "tools/call" in (folder / "log").read_text()
