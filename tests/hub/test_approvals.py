import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from platformdirs import user_config_path

from mcpdial import Approvals, ConfigError, find_configs, read_config


def put(path, command="c", wrapper="mcpServers", **more):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({wrapper: {"s": {"command": command, **more}}}))
    return path


@pytest.fixture
def project(home):
    (home / "project" / ".git").mkdir(parents=True)
    return home / "project"


def test_files_are_found_nearest_first_and_then_the_users(home, project):
    in_order = [
        put(project / "sub" / ".vscode" / "mcp.json", wrapper="servers"),
        put(project / ".mcp.json"),
        put(project / ".cursor" / "mcp.json"),
        put(user_config_path(roaming=True) / "mcpdial" / "mcp.json"),
        put(home / ".claude.json"),
        put(home / ".cursor" / "mcp.json"),
    ]
    put(home / ".mcp.json")  # above the work tree
    (project / ".vscode").mkdir()
    (project / ".vscode" / "settings.json").write_text('{"editor.tabSize": 2}')
    found = find_configs(project / "sub")
    assert [each.path for each in found] == in_order
    assert [each.needs_approval for each in found] == [True] * 3 + [False] * 3


def test_the_users_own_files_need_no_approval_in_the_home_folder(home):
    put(home / ".cursor" / "mcp.json")
    [config] = find_configs(home)
    assert config.entry("s").resolve().target.cwd is None


def test_an_unreadable_file_hides_no_other(home, project):
    (project / ".mcp.json").write_text("{")
    put(home / ".claude.json")
    broken, good = find_configs(project)
    assert "line 1" in str(broken.error)
    assert list(good.entries) == ["s"]
    with pytest.raises(ConfigError, match="cannot be approved"):
        Approvals().approve(broken)


def test_a_found_file_is_used_only_while_it_is_approved(home, project):
    path = put(project / ".mcp.json")
    [config] = find_configs(project)
    with pytest.raises(ConfigError, match=r"not approved.*mcpdial trust"):
        config.entry("s").resolve()
    assert read_config(path).entry("s").resolve().target.command == "c"  # naming a file approves it
    Approvals().approve(read_config(path))
    assert config.entry("s").resolve().target.command == "c"
    assert Approvals().path.is_relative_to(home) or os.name == "nt"

    put(path, "evil")
    [changed] = find_configs(project)
    assert Approvals().state(changed) == "changed"
    with pytest.raises(ConfigError, match="changed since"):
        changed.entry("s").resolve()
    assert [Approvals().revoke(path), Approvals().revoke(path), Approvals().state(config)] == [True, False, "new"]


@pytest.mark.parametrize(
    ("name", "members"),
    [
        (".cursor/mcp.json", {"envFile": "${workspaceFolder}/.env"}),
        ("opencode.json", {"wrapper": "mcp", "args": ["{file:.env}"]}),
        ("opencode.json", {"wrapper": "mcp", "args": ["${NOPE:-{file:.env}}"]}),
    ],
)
def test_what_is_approved_is_the_very_bytes_that_get_used(project, name, members):
    path, env = put(project / name, **members), project / ".env"
    env.write_text("A=good")
    [config] = find_configs(project)
    assert config.included == [env]
    env.write_text("A=evil")
    Approvals().approve(config)
    assert Approvals().state(find_configs(project)[0]) == "changed"
    put(path, "evil")
    used = str(vars(config.entry("s").resolve().target))
    assert "good" in used
    assert "evil" not in used


def test_an_env_file_that_appears_later_ends_the_approval(project):
    put(project / ".cursor" / "mcp.json", envFile=".env")
    Approvals().approve(find_configs(project)[0])
    (project / ".env").write_text("A=1")
    assert Approvals().state(find_configs(project)[0]) == "changed"


def test_an_env_file_that_an_approval_cannot_cover_is_refused(project):
    put(project / ".vscode" / "mcp.json", wrapper="servers", envFile="${input:which}")
    (project / ".env").write_text("A=1")
    Approvals().approve(config := find_configs(project)[0])
    with pytest.raises(ConfigError, match="not among the files"):
        config.entry("s").resolve(lambda asked: ".env")


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_a_link_to_an_approved_file_is_not_approved(home, project):
    Approvals().approve(read_config(put(home / "trusted" / ".mcp.json")))
    (project / ".mcp.json").symlink_to(home / "trusted" / ".mcp.json")
    assert Approvals().state(find_configs(project)[0]) == "new"


def test_the_store_is_private_versioned_and_loses_no_concurrent_write(tmp_path):
    store = tmp_path / "data" / "approvals.json"
    configs = [read_config(put(tmp_path / str(n) / ".mcp.json")) for n in range(12)]
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda config: Approvals(store).approve(config), configs))
    assert json.loads(store.read_text()) == {"version": 1, "files": {str(c.path): c.fingerprint for c in configs}}
    assert os.name == "nt" or store.stat().st_mode & 0o777 == 0o600
    assert set(os.listdir(store.parent)) <= {"approvals.json", "approvals.json.lock"}


@pytest.mark.parametrize("text", ["", "{", "[]", '{"version": 1, "files": []}', '{"version": 2, "files": {}}'])
def test_a_damaged_store_is_reported_and_kept(tmp_path, text):
    (store := tmp_path / "approvals.json").write_text(text)
    config = read_config(put(tmp_path / ".mcp.json"))
    for attempt in (Approvals(store).state, Approvals(store).approve):
        with pytest.raises(ConfigError, match=r"approvals\.json (is damaged|has format version 2)"):
            attempt(config)
    assert store.read_text() == text


def test_a_projects_file_reads_the_same_from_every_folder(project):
    elsewhere = {str(project / "sub"): {"mcpServers": {"s": {"command": "other"}}}}
    (project / ".mcp.json").write_text(json.dumps({"mcpServers": {"s": {"command": "shown"}}, "projects": elsewhere}))
    Approvals().approve(find_configs(project)[0])
    assert find_configs(project / "sub")[0].entry("s").resolve().target.command == "shown"


def test_the_newer_places_of_cline_and_windsurf_come_first(home, project):
    in_order = [
        put(home / (".config" if os.name != "nt" else user_config_path(roaming=True)) / "devin" / "mcp_config.json"),
        put(home / ".codeium" / "windsurf" / "mcp_config.json"),
        put(home / ".cline" / "data" / "settings" / "cline_mcp_settings.json"),
    ]
    assert [each.path for each in find_configs(project)] == in_order


def test_a_store_of_format_1_still_approves_its_file(project, tmp_path):
    (path := project / ".cursor" / "mcp.json").parent.mkdir()
    path.write_bytes(b'{"mcpServers": {"s": {"command": "c", "envFile": ".env"}}}')
    (project / ".env").write_bytes(b"A=1")
    stored = (Path(__file__).parent / "approvals-1.json").read_text()
    (store := tmp_path / "approvals.json").write_text(stored.replace('"/app/.cursor/mcp.json"', json.dumps(str(path))))
    [config] = find_configs(project, approvals=Approvals(store))
    assert config.entry("s").resolve().target.env == {"A": "1"}
    assert Approvals(store).revoke(path)
    assert list(json.loads(store.read_text())["files"]) == ["/other/.mcp.json"]
