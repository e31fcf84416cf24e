"""What is particular to hosts: their restrictions, variables, env files and places."""

import json
import os
import sys
from pathlib import Path

import pytest
from platformdirs import user_config_path

from mcpdial import Approvals, ConfigError, Hub, find_configs, read_config
from mcpdial.config import folders

DEMO = {"command": sys.executable, "args": ["-m", "mcpdial", "serve-demo"]}


@pytest.fixture(autouse=True)
def put(home, monkeypatch):
    """Writes a file under the home folder. The project is in `app`, and an administrator's files are in `managed`."""
    monkeypatch.setattr(folders, "MANAGED_CLAUDE", str(home / "managed"))
    monkeypatch.delenv("COPILOT_HOME", raising=False)
    (home / "app" / ".git").mkdir(parents=True)
    monkeypatch.chdir(home / "app")

    def written(name, content):
        (path := home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return written


@pytest.fixture
def entry(put):
    return lambda raw, name="app/.mcp.json": read_config(put(name, {"mcpServers": {"s": raw}})).entry("s")


def test_a_tool_that_is_left_out_cannot_be_called(put):
    with Hub.from_config(put(".copilot/mcp-config.json", {"mcpServers": {"s": DEMO | {"tools": ["add"]}}})) as hub:
        assert [each.own_name for each in hub.list_tools()] == ["add"]
        with pytest.raises(ConfigError, match="not allowed"):
            hub.call_tool("s__echo", {"text": "a"})


@pytest.mark.parametrize(
    ("lists", "allowed"),
    [
        ({"tools": []}, ""),
        ({"tools": "*"}, "abc"),
        ({"tools": "a, b"}, "ab"),
        ({"tools": ["*"], "includeTools": ["b"]}, "b"),
        ({"includeTools": ["a", "b"], "enabled_tools": ["b", "c"]}, "b"),
    ],
)
def test_a_tool_must_be_in_every_list(entry, caplog, lists, allowed):
    assert "".join(filter(entry(DEMO | lists).resolve().allows, "abc")) == allowed
    assert not caplog.text


@pytest.mark.parametrize("more", [{"tools": {"a": False}}, {"allowedTools": ["a"]}, {"sandboxEnabled": True}])
def test_a_restriction_that_is_not_applied_gets_a_warning(entry, caplog, more):
    entry(DEMO | {"alwaysAllow": ["a"], "autoApprove": ["a"], "disabled": False, "sandbox": False}).resolve()
    assert not caplog.text
    entry(DEMO | more).resolve()
    assert f"restricted by {next(iter(more))!r}" in caplog.text


def test_so_does_one_of_opencodes_rules_for_a_server(put, caplog):
    document = {"mcp": {"db": DEMO, "wiki": DEMO}, "tools": {"db_drop": False}, "permission": {"edit": "ask"}}
    for each in read_config(put("app/opencode.json", document)).entries.values():
        each.resolve()
    [message] = caplog.messages
    assert "'db'" in message and "'tools'" in message


@pytest.mark.parametrize(
    ("file", "other", "settings"),
    [
        ("app/.mcp.json", "app/.claude/settings.json", {"disabledMcpjsonServers": ["s"]}),
        ("app/sub/.mcp.json", "app/.claude/settings.local.json", {"disabledMcpjsonServers": ["s"]}),
        ("app/.mcp.json", ".claude/settings.json", {"disabledMcpjsonServers": ["s"]}),
        (".claude.json", "managed/managed-settings.json", {"deniedMcpServers": [{"serverName": "s"}]}),
        (".copilot/mcp-config.json", ".copilot/settings.json", {"disabledMcpServers": ["s"]}),
        ("app/.github/mcp.json", "app/.github/copilot/settings.json", {"disabledMcpServers": ["s"]}),
        ("app/.gemini/settings.json", ".gemini/mcp-server-enablement.json", {"s": {"enabled": False}}),
        ("x/gemini-extension.json", "app/.gemini/settings.json", {"mcp": {"allowed": ["kept"]}}),
    ],
)
def test_a_hosts_settings_switch_a_server_off(put, file, other, settings):
    path, other = put(file, {"mcpServers": {"s": DEMO, "kept": DEMO}}), put(other, settings)
    config = read_config(path)
    assert [each.is_disabled for each in config.entries.values()] == [True, False]
    with pytest.raises(ConfigError, match=f"is disabled: .*{other.name}"):
        config.entry("s").resolve()
    assert config.entry("kept").resolve() == read_config(path, dialect="plain").entry("s").resolve()


@pytest.mark.parametrize(("key", "is_own_off"), [("disabledMcpjsonServers", False), ("disabledMcpServers", True)])
def test_claude_code_keeps_a_projects_switches_in_the_users_file(put, entry, home, key, is_own_off):
    own = put(".claude.json", {"mcpServers": {"s": DEMO}, "projects": {str(home / "app"): {key: ["s"]}}})
    assert entry(DEMO).is_disabled
    assert not entry(DEMO, "other/.mcp.json").is_disabled
    assert read_config(own).entry("s").is_disabled == is_own_off


def test_an_administrators_servers_replace_all_others(put, entry):
    managed = put("managed/managed-mcp.json", {"mcpServers": {"s": DEMO}})
    assert "managed-mcp.json" in entry(DEMO).disabled_reason
    assert not read_config(managed, dialect="claude-code").entry("s").is_disabled


def test_settings_that_cannot_be_read_allow_nothing(put, entry):
    put("app/.claude/settings.json", '{"disabledMcpjsonServers": [')
    with pytest.raises(ConfigError, match=r"may switch it off .*settings\.json, line 1"):
        entry(DEMO).resolve()


@pytest.mark.parametrize(
    ("rule", "covered", "other"),
    [
        ({"serverCommand": ["c", "${API_TOKEN}"]}, {"command": "c", "args": ["t"]}, {"command": "c"}),
        ({"serverUrl": "https://*.a.test/*"}, {"url": "https://${API_TOKEN}.A.test.:8"}, {"url": "https://b/.a.test/"}),
        ({"serverUrl": "*://a.test"}, {"url": "https://a.test:443/mcp"}, {"url": "https://a.test:8/mcp"}),
        ({"serverUrl": "http://[::1]:*/mcp"}, {"url": "http://[::1]:8/mcp"}, {"url": "http://[::1]:8/MCP"}),
    ],
)
def test_claude_codes_rules_on_commands_and_urls(put, entry, rule, covered, other):
    for key, rules, good, bad in (
        ("deniedMcpServers", [rule], other, covered),
        ("allowedMcpServers", [rule, {"serverName": "s"}], covered, other),
    ):
        put(".claude/settings.json", {key: rules})
        entry(good).resolve()
        with pytest.raises(ConfigError, match=key):
            entry(bad).resolve()


def test_lists_of_allowed_servers_add_up_unless_the_administrator_forbids_it(put, entry):
    put(".claude/settings.json", {"allowedMcpServers": [{"serverName": "s"}]})
    put("managed/managed-settings.json", {"allowedMcpServers": []})
    entry(DEMO).resolve()
    put("managed/managed-settings.json", {"allowedMcpServers": [], "allowManagedMcpServersOnly": True})
    with pytest.raises(ConfigError, match=r"not under allowedMcpServers in .*managed-settings"):
        entry(DEMO).resolve()


@pytest.mark.parametrize(
    ("rule", "allowed"),
    [
        *(("mcp__s__a", "b"), ("mcp__s", ""), ("mcp__s__*", ""), ("mcp__*", ""), ("mcp__s2__a", "ab"), ("a", "ab")),
        *(("mcp__*__a", "b"), ("mcp__*__b*", "a"), ("*a", "b"), ("mcp__t*__a", "ab"), ("mcp__", "ab")),
    ],
)
def test_claude_codes_denied_tools(put, entry, rule, allowed):
    put("app/.claude/settings.json", {"permissions": {"deny": ["Bash(rm *)", rule]}})
    assert "".join(filter(entry(DEMO).resolve().allows, "ab")) == allowed


@pytest.mark.parametrize(("rule", "allowed"), [("mcp_s_a", "b"), ("s__a", "b"), ("mcp_t_a", "ab"), ("s", "ab")])
def test_gemini_may_exclude_a_tool_by_its_full_name(put, entry, rule, allowed):
    put(".gemini/settings.json", {"tools": {"exclude": [rule]}})
    assert "".join(filter(entry(DEMO, "app/.gemini/settings.json").resolve().allows, "ab")) == allowed


def test_a_denied_tool_may_be_spelled_as_claude_code_shows_it(put, entry):
    put(".claude/settings.json", {"permissions": {"deny": ["mcp__s__users_delete"]}})
    setup = entry({"command": "c"}, ".mcp.json").resolve()
    assert list(filter(setup.allows, ["users.delete", "users/delete", "users.list"])) == ["users.list"]


def test_a_switch_elsewhere_leaves_an_approval_as_it_is(put):
    put("app/.mcp.json", {"mcpServers": {"s": DEMO | {"envFile": ".env"}}})
    put("app/.env", "A=1")
    Approvals().approve(find_configs()[0])
    put(".claude/settings.json", {"disabledMcpjsonServers": ["s"]})
    [config] = find_configs()
    assert (config.entry("s").is_disabled, Approvals().state(config)) == (True, "approved")


def test_a_guessed_dialect_has_no_unit(put, caplog):
    document = {"mcp": {"s": DEMO | {"timeout": 120}}}
    assert read_config(put("copy.json", document)).entry("s").resolve().options == {}
    assert "timeout, which is ignored" in caplog.text
    marked = put("copy.json", document | {"$schema": "https://charm.land/crush.json"})
    assert read_config(marked).entry("s").resolve().options == {"connect_timeout": 120}


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        ("extensions: {s: {cmd: c}}", "goose"),
        ("mcpServers: [{name: s, command: c}]", "continue"),
        ("usual: &usual {command: x, args: []}\nmcpServers: {s: {<<: *usual, command: c}}", "plain"),
    ],
)
def test_yaml_of_any_name(put, text, dialect):
    config = read_config(put("copy.yml", text))
    assert (config.dialect, config.entry("s").display) == (dialect, "c")


@pytest.mark.parametrize("line", ["key: *hunter2", "key: hunter2: x", 'key: "hunter2', "key: !hunter2!a b"])
def test_a_yaml_error_shows_no_value(put, line):
    with pytest.raises(ConfigError, match="not valid YAML") as caught:
        read_config(put("a.yaml", line))
    assert "hunter2" not in str(caught.value).partition("a.yaml")[2]


@pytest.mark.parametrize("text", ["$(touch ran)", "`touch ran`", "${API_TOKEN:+x}", "$1"])
def test_crushs_shell_forms_are_refused(entry, text):
    with pytest.raises(ConfigError, match="only its host can fill in"):
        entry({"command": "c", "args": [text]}, "app/crush.json").resolve()


def test_gooses_keys_must_be_in_the_environment(put):
    config = read_config(put("goose/config.yaml", "extensions: {s: {cmd: c, env_keys: [IN_KEYRING]}}"))
    with pytest.raises(ConfigError, match="IN_KEYRING is not set"):
        config.entry("s").resolve()


def test_continues_secrets_come_from_env_files_that_an_approval_covers(put):
    raw = {"name": "s", "command": "c", "args": ["${{ secrets.A }}", "${{secrets.B}}", "${{ inputs.c }}"]}
    put("app/.continue/mcpServers/a.yaml", {"mcpServers": [raw]})
    files = [put(".continue/.env", "A=hunter2hunter2"), put("app/.env", "A=project\nB=project")]
    [config] = find_configs()
    Approvals().approve(config)
    assert config.included == files
    put("app/.continue/.env", "B=later")
    target = config.entry("s").resolve(lambda asked: asked.id).target
    assert target.args == ("hunter2hunter2", "project", "c")
    assert "hunter2" not in repr(target)
    assert Approvals().state(find_configs()[0]) == "changed"


def test_a_gemini_extension_has_its_settings_beside_it(put, entry):
    put("x/.env", "SITE=eu.test")
    assert (
        entry({"httpUrl": "https://$SITE/mcp"}, "x/gemini-extension.json").resolve().target.url == "https://eu.test/mcp"
    )


@pytest.mark.parametrize(
    ("line", "value"),
    [
        (r'A="C:\tools\bin"', r"C:\tools\bin"),
        (r'A="\\srv\share\"', "\\\\srv\\share\\"),
        (r"A='C:\new' # note", r"C:\new"),
        (r"A=C:\new\\x", r"C:\new\\x"),
        (r'A="one\ntwo"', "one\ntwo"),
        ('A="one\nC=two"', "one\nC=two"),
        ('A="{"a": 1}"', '{"a": 1}'),
        ("  export A = `x y`", "x y"),
        ("A: http://h/?a=b # note", "http://h/?a=b"),
        ("A= # note", ""),
        ('A="open', '"open'),
        ("# A=1\nA", None),
    ],
)
def test_a_line_of_an_env_file(put, entry, line, value):
    put("app/.env", f'{line}\nB="2"\n')
    env = entry({"command": "c", "envFile": ".env"}, "app/.vscode/mcp.json").resolve().target.env
    assert env == {"B": "2"} | ({} if value is None else {"A": value})


def test_only_vs_code_ends_a_value_at_any_hash(put, entry):
    put("app/.env", "A=x#y")
    found = [entry({"command": "c", "envFile": ".env"}, f"app/{host}/mcp.json") for host in (".vscode", ".cursor")]
    assert [each.resolve().target.env["A"] for each in found] == ["x", "x#y"]


def test_a_path_that_would_get_a_line_break_is_refused(put, entry):
    put("app/.env", r'DATA="C:\hunter2\new"')
    with pytest.raises(ConfigError, match=r"DATA is a Windows path.*single quotes") as caught:
        entry({"command": "c", "envFile": ".env"}).resolve()
    assert "hunter2" not in str(caught.value)


@pytest.mark.skipif(os.name == "nt", reason="some places differ")
def test_the_files_are_found_and_only_the_projects_need_approval(put, home):
    roo = user_config_path() / "Code/User/globalStorage/rooveterinaryinc.roo-cline/settings/mcp_settings.json"
    theirs = [
        ".github/mcp.json",
        "crush.json",
        ".roo/mcp.json",
        ".kiro/settings/mcp.json",
        ".continue/mcpServers/a.yml",
    ]
    own = [".copilot/mcp-config.json", ".config/crush/crush.json", roo, ".kiro/settings/mcp.json"]
    own += [".config/goose/config.yaml", ".continue/config.yaml", ".continue/mcpServers/b.json"]
    paths = [
        put(name, {"mcpServers": {"s": {"command": "c", "cmd": "c"}}}) for name in [*map("app/".__add__, theirs), *own]
    ]
    found = find_configs()
    assert [each.path for each in found] == paths
    assert [each.needs_approval for each in found] == [True] * 5 + [False] * 7
    in_project = [each.dialect for each in found[5:] if each.entry("s").resolve().target.cwd]
    assert in_project == ["roo", "continue", "continue"]
    assert Path(found[-1].entry("s").resolve().target.cwd) == home / "app"
