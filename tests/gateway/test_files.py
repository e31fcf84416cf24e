"""A gateway follows its configuration file, and never finds itself there."""

import json
import sys
import threading
import time

import pytest

from mcpdial import Client, ConfigError, ServerError
from mcpdial.config import read_config
from mcpdial.gateway import Gateway, upstreams
from mcpdial.gateway.files import FollowedFile
from tests.cli.driver import PROGRAM
from tests.gateway.command import COUNTER, counter, gateway_fixture, servers_of, tool_names  # noqa: F401
from tests.support import LEGACY, eventually, free_port, save
from tests.support.processes import is_alive


@pytest.fixture
def follow(gateway, monkeypatch):
    """Writes a file, and connects to a gateway of it in this process."""
    monkeypatch.setattr(upstreams, "POLL_INTERVAL", 0.02)

    def connected(servers, version=LEGACY, **options):
        file = gateway.configure("own.json", **servers)
        return gateway.enter_context(Client(Gateway.from_config(file, **options), protocol_version=version))

    return connected


def pid_of(client, server):
    return int(client.call_tool(f"{server}__pid").text)


def test_only_the_changed_upstreams_are_touched(gateway, follow, version):
    client = follow({name: counter() for name in ("kept", "changed", "removed", "off")}, version)
    before = {name: pid_of(client, name) for name in servers_of(client)}
    with client.listen(tools=True) as events:
        changed, off = counter(env={"COLOUR": "green"}), counter(disabled=True)
        gateway.configure("own.json", added=counter(), changed=changed, kept=counter(description="Same"), off=off)
        assert events.next(20).method == "notifications/tools/list_changed"
    eventually(lambda: servers_of(client) == {"kept", "changed", "added"})
    assert client.call_tool("changed__variable", {"name": "COLOUR"}).text == "green"
    assert pid_of(client, "kept") == before["kept"]
    eventually(lambda: [name for name in before if is_alive(before[name])] == ["kept"])


def test_a_call_under_way_is_finished_first(gateway, follow):
    client, answers = follow({"a": counter(), "b": counter()}), []
    client.call_tool("a__count")
    call = threading.Thread(target=lambda: answers.append(client.call_tool("a__count", {"seconds": 1.5}).text))
    call.start()
    time.sleep(0.3)
    gateway.configure("own.json", b=counter())
    call.join()
    assert answers == ["2"] and eventually(lambda: servers_of(client) == {"b"})


@pytest.mark.parametrize(
    "text",
    ['{"mcpServers": {"a": {"comm', "", None, json.dumps({"mcpServers": {"a": {"args": []}, "b": counter()}})],
    ids=["half", "empty", "missing", "broken entry"],
)
def test_a_broken_file_loses_nothing(gateway, follow, caplog, text):
    client, file = follow({"a": counter(), "b": counter()}), gateway.folder / "own.json"
    assert client.call_tool("a__count").text == "1"
    file.unlink() if text is None else save(file, text)
    eventually(lambda: "The gateway keeps" in caplog.text)
    assert client.call_tool("a__count").text == "2"
    gateway.configure("own.json", a=counter(), c=counter())
    eventually(lambda: servers_of(client) == {"a", "c"})
    assert client.call_tool("a__count").text == "3"
    assert caplog.text.count("The gateway keeps") == 1


def test_a_save_that_ends_while_the_file_is_read_loses_nothing(gateway):
    def read():
        config = read_config(file)
        if not config.entries:
            gateway.configure("own.json", a=counter(), b=counter())
        return config

    followed = FollowedFile(read_config(file := gateway.configure("own.json", a=counter())), read)
    kept = followed.servers["a"]
    file.write_text("")
    followed.poll(waits=False)
    assert followed.servers == {"a": kept}
    followed.poll(waits=False)
    assert followed.servers["a"] is kept and "b" in followed.servers


def test_from_one_server_to_two_and_back(gateway, follow, version):
    client = follow({"a": counter()}, version, deny=["echo"])
    assert (client.server_info.name, client.call_tool("count").text) == ("counter", "1")
    with client.listen(tools=True) as events:
        gateway.configure("own.json", b=counter(), a=counter())
        assert events.next(20).method == "notifications/tools/list_changed"
    eventually(lambda: servers_of(client) == {"a", "b"})
    assert [client.call_tool(name).text for name in ("a__count", "count", "b__count")] == ["2", "3", "1"]
    with pytest.raises(ServerError, match="Unknown tool"):
        client.call_tool("echo")
    gateway.configure("own.json", b=counter())
    eventually(lambda: servers_of(client) == {"b"})
    with pytest.raises(ServerError, match="Unknown tool"):  # which was never b's
        client.call_tool("count")


def test_a_process_that_is_no_longer_alone_is_no_longer_waited_for(gateway, follow, monkeypatch):
    monkeypatch.setattr(upstreams, "PATIENCE", 0.2)
    client = follow({"a": counter()})
    gateway.configure("own.json", a=counter("600"), b=counter())
    eventually(lambda: servers_of(client) == {"b"})


def test_a_lone_server_may_go_while_a_listing_waits_for_it(gateway, follow, monkeypatch):
    monkeypatch.setattr(upstreams, "GRACE", 0)
    client, starts = follow({"a": counter()}), gateway.folder / "starts"
    gateway.configure("own.json", a=counter("600", env={"STARTS": str(starts)}))
    eventually(starts.exists)
    threading.Timer(0.3, lambda: gateway.configure("own.json", b=counter())).start()
    eventually(lambda: "count" in tool_names(client))


def test_a_file_that_begins_with_none_or_gets_a_new_variable(gateway, follow):
    client = follow({})
    (variables := gateway.folder / ".env").write_text("COLOUR=red")
    gateway.configure("own.json", a=counter(envFile=".env"))
    eventually(lambda: "variable" in tool_names(client))
    variables.write_text("COLOUR=blue")
    eventually(lambda: client.call_tool("variable", {"name": "COLOUR"}).text == "blue")


def test_only_some_of_a_file(gateway, follow):
    client = follow({"a": counter(), "b": counter()}, only="a")
    gateway.configure("own.json", a=counter(disabledTools=["count"]), b=counter(), c=counter())
    eventually(lambda: tool_names(client) == {"pid", "variable", "echo"})


def test_a_gateway_starts_what_the_file_says_by_then(gateway):
    starts = gateway.home / "starts"
    made = Gateway.from_config(gateway.configure("own.json", old=counter(env={"STARTS": str(starts)})))
    gateway.configure("own.json", a=counter(), b=counter())
    with Client(made) as client:
        eventually(lambda: servers_of(client) == {"a", "b"})
    assert not starts.exists()


@pytest.mark.parametrize("words", [["a"], ["--config", ".mcp.json"]], ids=["found", "named"])
def test_a_projects_file_needs_its_approval_again(gateway, words):
    gateway.configure(a=counter(env={"COLOUR": "red"}))
    if words == ["a"]:
        assert "is not approved" in gateway("gateway", "a", status=2).err
        gateway("trust")
    client = gateway.call_at(gateway.serve(*words))
    gateway.configure(a=counter(env={"COLOUR": "blue"}))
    gateway.wait_for_warning("`mcpdial trust`")
    assert client.call_tool("variable", {"name": "COLOUR"}).text == "red"
    gateway("trust")
    eventually(lambda: client.call_tool("variable", {"name": "COLOUR"}).text == "blue", 30)


@pytest.mark.parametrize("awaits_approval", [False, True])
@pytest.mark.parametrize(
    "rules",
    [
        {"allowedMcpServers": [{"serverName": "b"}]},
        {"deniedMcpServers": [{"serverCommand": [sys.executable, COUNTER, "0"]}]},
        {"disabledMcpjsonServers": ["a"]},
        {"permissions": {"deny": ["mcp__a__count"]}},
    ],
)
def test_a_new_restriction_holds_for_a_running_server(gateway, monkeypatch, rules, awaits_approval):
    monkeypatch.setattr(upstreams, "POLL_INTERVAL", 0.02)
    monkeypatch.chdir(gateway.folder)
    file = gateway.configure(".mcp.json", a=counter("0"), b=counter())
    client = gateway.enter_context(Client(Gateway.from_config(file)))
    assert [client.call_tool(name).text for name in ("a__count", "b__count")] == ["1", "1"]
    if awaits_approval:
        gateway.configure(".mcp.json", a=counter("0"), b=counter(), c=counter())
    (gateway.folder / ".claude").mkdir()
    (gateway.folder / ".claude" / "settings.json").write_text(json.dumps(rules))
    eventually(lambda: "a__count" not in tool_names(client))
    with pytest.raises(ServerError, match="Unknown tool"):
        client.call_tool("a__count")
    assert client.call_tool("b__count").text == "2" and "c" not in servers_of(client)


# Never its own upstream.


def test_its_own_entry_in_a_hosts_file_is_left_out(gateway):
    (wrapper := gateway.folder / "uvx").write_text(f"#!/bin/sh\ntouch {gateway.home}/started\n")
    wrapper.chmod(0o755)
    gateway.configure("other.json", a=counter())
    gateway.configure(
        "host.json",
        plain={"command": "mcpdial", "args": ["gateway", "--config", str(gateway.folder / "host.json")]},
        wrapped={"command": str(wrapper), "args": ["mcpdial@latest", "gateway", "--lazy", "--config=./host.json"]},
        shell={"command": "sh", "args": ["-c", f"{wrapper} mcpdial gateway --config 'host.json'"]},
        another={"command": PROGRAM, "args": ["gateway", "--config", "other.json"]},
    )
    client = gateway.connect("--config", "host.json")
    assert client.call_tool("count").text == "1" and not (gateway.home / "started").exists()


def test_a_script_that_hides_it_goes_round_no_further(gateway):
    starts, script = gateway.home / "starts", gateway.folder / "run.sh"
    script.write_text(f"exec {PROGRAM} gateway --config host.json")
    gateway.configure("host.json", a=counter(env={"STARTS": str(starts)}), hidden={"command": "sh", "args": ["run.sh"]})
    client = gateway.call_at(gateway.serve("--config", "host.json"))
    gateway.wait_for_warning("'hidden' leads back to this gateway")
    assert servers_of(client) == {"a"} and len(starts.read_text().split()) == 1


def test_a_name_that_is_its_own_means_the_next_files_server(gateway):
    own = {"command": "mcpdial", "args": ["gateway", "notes", "--read-only"]}
    file = gateway.configure(notes=own)
    gateway("trust")
    assert "leads back to this gateway" in gateway("gateway", "notes", status=2).err
    gateway.configure(gateway.home / ".cursor" / "mcp.json", notes=counter())
    assert gateway.connect("notes").call_tool("count").text == "1"
    gateway.configure(
        "own.json", notes=own | {"args": ["gateway", "notes", "--config", str(file.with_name("own.json"))]}
    )
    with pytest.raises(ConfigError, match="leads back"):
        Gateway.from_config(file.with_name("own.json"), only="notes")


def test_its_own_address_is_left_out(gateway):
    url = f"http://localhost:{(port := free_port())}/mcp"
    assert "leads back to this gateway" in gateway("gateway", url, "--http", str(port), status=2).err
    bridge = {"command": sys.executable, "args": ["-m", "mcpdial", "gateway", url]}
    gateway.configure("host.json", direct={"url": url}, bridge=bridge, a=counter())
    assert gateway.call_at(gateway.serve("--config", "host.json", port=port)).call_tool("count").text == "1"


def test_a_request_that_comes_back_by_another_way_is_refused(gateway):
    url = f"http://127.0.0.1:{(port := free_port())}/mcp"
    (gateway.folder / "run.sh").write_text(f"exec {PROGRAM} gateway {url}")
    gateway.configure("host.json", a=counter(), hidden={"command": "sh", "args": ["run.sh"]})
    gateway.serve("--config", "host.json", "--no-auth", "--log", "log", port=port)
    eventually(lambda: {"status": 508} in [line.get("http") for line in gateway.log()], 30)
    with Client(url) as client:
        assert servers_of(client) == {"a"}
