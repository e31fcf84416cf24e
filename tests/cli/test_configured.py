"""Servers by name: servers, trust and --config."""

import json

from tests.support import LEGACY
from tests.support.scripted import tool

DEMO = {"command": "mcpdial", "args": ["serve-demo"]}
MARKING = {"command": "sh", "args": ["-c", "touch started; exec mcpdial serve-demo"]}
OWN = "../home/.config/mcpdial/mcp.json"


def states(run):
    return [(each["name"], each["state"]) for each in run.json["servers"]]


def test_servers_starts_none_and_masks_secrets(mcpdial, scripted):
    server = scripted("json")
    mcpdial.configure(notes=MARKING, off=DEMO | {"disabled": True}, odd={})
    api = {"url": f"{server.target}?key=hunter2", "headers": {"Authorization": "Bearer hunter2"}}
    mcpdial.configure(OWN, notes=DEMO, own=MARKING | {"env": {"KEY": "hunter2"}}, api=api)
    plain, wire = mcpdial("servers"), mcpdial("servers", "--json")
    assert "./.mcp.json\n" in plain.out and "~/.config/mcpdial/mcp.json\n" in plain.out and "KEY=***" in plain.out
    assert "mcpdial trust" in plain.err and "hunter2" not in plain.out + wire.out
    assert [state for _, state in states(wire)] == [
        *("unapproved", "disabled", "broken"),
        *("shadowed", "configured", "configured"),
    ]
    assert not server.requests and not (mcpdial.folder / "started").exists()


def test_no_servers(mcpdial):
    assert "No servers are configured" in mcpdial("servers").err
    assert "no configuration file" in mcpdial("trust", status=2).err


def test_ping(mcpdial, scripted):
    mcpdial.configure(theirs=MARKING)
    mcpdial.configure(OWN, new=DEMO, old={"url": scripted("json", LEGACY).target})
    run = mcpdial("servers", "--ping", "--json")
    assert states(run) == [("theirs", "unapproved"), ("new", "ok"), ("old", "ok")]
    assert [(each["era"], each["latencyMs"] > 0) for each in run.json["servers"][1:]] == [
        ("stateless", True),
        ("legacy", True),
    ]
    assert not (mcpdial.folder / "started").exists()
    mcpdial.configure(OWN, new=DEMO, gone={"command": "no-such-program"})
    text = " ".join(mcpdial("servers", "--ping", status=3).out.split())
    assert "new ok stateless" in text and "gone failed" in text and "gone: no-such-program" in text


def test_a_projects_servers_need_approval(mcpdial):
    mcpdial.configure(notes=MARKING)
    assert "mcpdial trust" in mcpdial("list", "notes", status=2).err
    assert not (mcpdial.folder / "started").exists()
    run = mcpdial("trust")
    assert run.out == "./.mcp.json: approved\n" and "touch started" in run.err
    assert mcpdial("call", "notes", "add", "a=1", "b=1").out == "2"
    mcpdial.configure(notes=DEMO)
    assert "has changed" in mcpdial("list", "notes", status=2).err
    (mcpdial.home / "link").symlink_to(mcpdial.folder)
    assert mcpdial("trust", mcpdial.home / "link/.mcp.json", "--json").json["files"][0]["state"] == "approved"
    mcpdial("list", "notes")
    assert mcpdial("trust", ".mcp.json", "--revoke").out == "./.mcp.json: revoked\n"
    mcpdial("list", "notes", status=2)
    mcpdial("list", "notes", "--config", ".mcp.json")


def test_trust_asks_on_a_terminal(mcpdial):
    mcpdial.configure(notes=DEMO)
    mcpdial.terminal("trust").answer("Approve it?", "\n").finish(2)
    mcpdial("list", "notes", status=2)
    mcpdial.terminal("trust").answer("mcpdial serve-demo", "").answer("Approve it?", "y\n").finish()
    mcpdial("list", "notes")


def test_the_first_use_asks_on_a_terminal(mcpdial):
    mcpdial.configure(notes=MARKING)
    for refusal in ("\n", "\x04"):
        mcpdial.terminal("list", "notes").answer("touch started", "").answer("Approve it?", refusal).finish(2)
    assert not (mcpdial.folder / "started").exists()
    mcpdial.terminal("list", "notes").answer("Read the file", "").answer("Approve it?", "y\n").finish()
    assert "Approve it?" not in mcpdial.terminal("list", "notes").finish().text


def test_a_broken_file_does_not_send_a_call_to_another_server(mcpdial):
    (mcpdial.folder / ".mcp.json").write_text('{"mcpServers": {"db": ')
    own = mcpdial.configure(OWN, db=MARKING).resolve()
    assert f"--config {own}" in mcpdial("list", "db", status=2).err
    assert not (mcpdial.folder / "started").exists()
    assert ".mcp.json" in mcpdial("servers").err
    mcpdial("trust", status=2)


def test_the_files_settings_hold_with_options_on_top(mcpdial, scripted):
    server = scripted("json")
    server.tools.append(tool("erase"))
    entry = {"url": server.target, "headers": {"X-A": "file", "X-B": "file"}, "excludeTools": ["erase"]}
    mcpdial.configure(OWN, it=entry)
    assert mcpdial("list", "it", "-H", "x-a: option").out == "echo()\n"
    assert [server.requests[-1].headers.get_all(name) for name in ("X-A", "X-B")] == [["option"], ["file"]]
    assert "switched off" in mcpdial("call", "it", "erase", "--no-validate", status=2).err
    assert not server.seen("tools/call")


def test_a_named_file_may_have_its_own_demo(mcpdial, scripted):
    mcpdial.configure("own.json", demo={"url": scripted("json").target})
    assert mcpdial("list", "demo", "--config", "own.json").out == "echo()\n"
    assert states(mcpdial("servers", "--config", "own.json", "--json")) == [("demo", "configured")]
    mcpdial.configure(OWN, demo=MARKING)
    assert states(mcpdial("servers", "--json")) == [("demo", "shadowed")]


def test_an_input_is_asked_for_only_on_a_terminal(mcpdial, scripted):
    server = scripted("json")
    entry = {"url": server.target, "headers": {"X-Key": "${input:key}", "X-Site": "${input:site}"}}
    inputs = [{"id": "key", "description": "Your key", "password": True}, {"id": "site", "options": ["eu", "us"]}]
    (mcpdial.folder / "own.json").write_text(json.dumps({"servers": {"it": entry}, "inputs": inputs}))
    words = ("list", "it", "--config", "own.json")
    mcpdial(*words, status=2)
    screen = mcpdial.terminal(*words).answer("Your key: ", "hunter2\n").answer("site: ", "2\n").finish()
    assert [server.requests[-1].headers[name] for name in ("X-Key", "X-Site")] == ["hunter2", "us"]
    assert "hunter2" not in screen.raw


def test_servers_says_why_one_is_disabled(mcpdial):
    mcpdial.configure(notes=MARKING)
    for name, text in {
        ".claude/settings.local.json": '{"disabledMcpjsonServers": ["notes"]}',
        ".zed/settings.json": '{"context_servers": {"db": {"settings": {}}}}',
    }.items():
        (mcpdial.folder / name).parent.mkdir()
        (mcpdial.folder / name).write_text(text)
    assert "broken" not in mcpdial("trust").err
    assert states(mcpdial("servers", "--ping", "--json")) == [("notes", "disabled"), ("db", "disabled")]
    text = " ".join(mcpdial("servers").out.split())
    assert "notes: it is under disabledMcpjsonServers" in text and "db disabled it is an extension" in text
    assert "disabledMcpjsonServers" in mcpdial("list", "notes", "--config", ".mcp.json", status=2).err
    assert not (mcpdial.folder / "started").exists()
