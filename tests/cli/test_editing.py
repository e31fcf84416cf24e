"""add, remove, export and search."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import ConfigError, read_config
from mcpdial.config.dialects import DIALECTS
from mcpdial.config.editing import put_server, remove_server
from mcpdial.config.entries import entry_of
from mcpdial.config.json_edits import put_member, remove_member
from mcpdial.config.writing import SPELLINGS, write_entry
from tests.support.scripted import tool

SAMPLES = Path(__file__).parents[1] / "hub" / "samples"
ENTRY = {"url": "http://localhost/é"}
COMMENTED = """\
// Mine {
{
\t"theme": {"mcpServers": 1.10},
\t"mcpServers": {
\t\t/* first, "quoted" } */
\t\t"a": {"command": "a", "args": ["//", "}"]} // the end
\t}
}
"""


@pytest.fixture
def own(mcpdial):
    return mcpdial.home / ".config" / "mcpdial" / "mcp.json"


def test_add_use_and_remove(mcpdial, own):
    (mcpdial.folder / "run.sh").write_text('echo "$KEY" > seen; exec mcpdial serve-demo')
    mcpdial.env["KEY"] = "hunter2"
    assert "Added it" in mcpdial("add", "it", "stdio:sh run.sh", "-e", "KEY", "--timeout", "90.5").out
    assert "hunter2" not in own.read_text() and not own.stat().st_mode & 0o077
    project, mcpdial.folder = mcpdial.folder, mcpdial.home
    assert mcpdial("call", "it", "add", "a=1", "b=2").out == "3" and (project / "seen").read_text() == "hunter2\n"
    assert "--force" in mcpdial("add", "it", "demo", status=2).err
    run = mcpdial("add", "it", "http://localhost/mcp", "-H", "X-Key: hunter2", "--force", "--json")
    assert run.json["replaced"] and "hunter2" not in run.out and "hunter2" in own.read_text()
    assert "Did you mean 'it'?" in mcpdial("remove", "itt", status=2).err
    assert mcpdial("remove", "it", "--json").json["name"] == "it"
    assert json.loads(own.read_text()) == {"mcpServers": {}}


@pytest.mark.parametrize(
    "words",
    [["demo", "demo"], ["http://localhost/", "a"], ["a\x1b", "demo"], ["a", "demo", "-H", "A: b"], ["a", "nothing"]],
)
def test_a_mistake_writes_nothing(mcpdial, own, words):
    mcpdial("add", *words, status=2)
    assert not own.exists()


@pytest.mark.parametrize("url", ["http://localhost:${PORT}/mcp", "https://${HOST:-localhost:1}/mcp"])
def test_any_part_of_a_url_may_be_a_variable(mcpdial, own, url):
    mcpdial("add", "it", url)
    assert json.loads(own.read_text())["mcpServers"] == {"it": {"url": url}}


def test_a_hosts_file_is_never_written(mcpdial, own):
    before = (file := mcpdial.configure(it={"command": "a", "disabledTools": ["rm"]})).read_text()
    assert "remove it there" in mcpdial("remove", "it", status=2).err
    assert "mcpdial trust" in mcpdial("add", "mine", "it", status=2).err
    mcpdial("trust")
    assert "In this project" in mcpdial("add", "it", "it").err
    copied = {"command": "a", "args": [], "cwd": str(mcpdial.folder), "excludeTools": ["rm"]}
    assert json.loads(own.read_text())["mcpServers"] == {"it": copied}
    own.unlink()
    own.symlink_to(file)
    assert "writes no host's" in mcpdial("add", "new", "demo", status=2).err and file.read_text() == before


def test_several_at_once_lose_nothing(mcpdial, own):
    for process in [mcpdial.start("add", name, "demo") for name in "abcd"]:
        mcpdial.finish(process)
    assert sorted(read_config(own).entries) == [*"abcd"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "text",
    [COMMENTED, COMMENTED.replace("]} //", "]}, //"), '{\n  "a": {"command": "a"}\n}', '{"servers": {\n  "a": 1\n}}'],
    ids=["comments", "trailing comma", "no wrapper", "other wrapper"],
)
def test_the_rest_stays_byte_for_byte(tmp_path, text, newline, encoding):
    (file := tmp_path / "mcp.json").write_bytes(before := text.replace("\n", newline).encode(encoding))
    put_server(file, "new", ENTRY, may_replace=False)
    assert list(read_config(file).entries) == ["a", "new"] and "\n" not in file.read_bytes().decode(encoding).replace(
        newline, ""
    )
    assert remove_server(file, "new") and file.read_bytes() == before


@pytest.mark.parametrize(
    "text", ["", "\ufeff", "// Soon", "{}", '{"mcpServers": []}', '{"mcpServers": {"new": 1, "new": 2}}']
)
def test_files_with_little_in_them(tmp_path, text):
    (real := tmp_path / "dotfile").write_text(text)
    real.chmod(0o640)
    (file := tmp_path / "mcp.json").symlink_to(real)
    put_server(file, "new", ENTRY, may_replace=True)
    assert read_config(file).entry("new").display == ENTRY["url"]
    assert remove_server(file, "new") and not read_config(file).entries
    assert (
        file.is_symlink() and real.stat().st_mode & 0o777 == 0o640 and ("Soon" in text) == ("Soon" in real.read_text())
    )


@pytest.mark.parametrize("data", [b'{"mcpServers": {', b"[]", b'{"mcpServers": [1]}', b'{"a": "\xe9"}'])
def test_a_file_that_cannot_be_read_is_left(tmp_path, data):
    (file := tmp_path / "mcp.json").write_bytes(data)
    with pytest.raises(ConfigError):
        put_server(file, "new", ENTRY, may_replace=True)
    assert file.read_bytes() == data


NAMES = st.text('ab"\\/*{},', max_size=3)
VALUES = st.recursive(
    NAMES | st.integers() | st.none(), lambda each: st.lists(each) | st.dictionaries(NAMES, each), max_leaves=5
)


@given(st.dictionaries(NAMES, VALUES, max_size=3), NAMES, st.sampled_from([None, 0, 3]))
def test_any_object_can_be_edited(servers, name, indent):
    text = json.dumps({"s": servers, "z": servers}, indent=indent)
    assert json.loads(put_member(text, "s", name, ENTRY)) == {"s": servers | {name: ENTRY}, "z": servers}
    assert json.loads(remove_member(text, "s", name)) == {
        "s": {k: v for k, v in servers.items() if k != name},
        "z": servers,
    }


def read_back(tmp_path, entry, dialect):
    written = write_entry(entry, "my é.server", dialect.name)
    file = tmp_path / ("a.yaml" if dialect.is_yaml else "a.toml" if dialect.name == "codex" else "a.json")
    file.write_text(written.text)
    return read_config(file, dialect=dialect.name).entry("my é.server"), written


@pytest.mark.parametrize("dialect", DIALECTS, ids=lambda each: each.name)
def test_an_exported_entry_means_the_same_or_says_why_not(tmp_path, monkeypatch, dialect):
    for name in ("API_TOKEN", "REGION"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("HOME", str(tmp_path))
    files = [each for each in SAMPLES.rglob("*") if each.is_file()]
    entries = [
        each for file in files for each in read_config(file).entries.values() if not (each.problem or each.is_disabled)
    ]
    entries += [
        entry_of("a", {"command": "a b", "args": ['"\\$`😀', "no", "010"], "env": {"API_TOKEN": "${API_TOKEN}"}})
    ]
    exact = 0
    for entry in entries:
        if entry.transport != "stdio" and SPELLINGS[dialect.name].urls is None:
            continue
        copy, written = read_back(tmp_path, entry, dialect)
        assert copy.problem is None and "hunter2" not in written.text
        if all(note.startswith("It runs in") for note in written.notes):
            was, now = entry.resolve(), copy.resolve()
            keys = ("command", "args", "url", "headers")
            assert [getattr(was.target, key, None) for key in keys] == [getattr(now.target, key, None) for key in keys]
            if entry.transport == "stdio":
                assert was.target.env == now.target.env
            assert was.options == now.options
            assert all(was.allows(name) == now.allows(name) for name in ("any", *was.deny, *(was.allow or ())))
            exact += 1
    assert exact >= 3


def test_a_command_in_the_home_folder_is_exported_in_full():
    written = write_entry(entry_of("a", {"command": "~/bin/serve"}), "a", "cursor")
    assert json.loads(written.text)["mcpServers"]["a"]["command"] == os.path.expanduser("~/bin/serve")


def test_a_variable_with_an_odd_name_is_exported_as_a_reference():
    args = ["${env:ProgramFiles(x86)}", "${env:my-key:-none}", "${env:a.b}"]
    written = write_entry(entry_of("a", {"command": "c", "args": args}), "a", "plain")
    assert written.entry["args"] == args


def test_export(mcpdial):
    words = ("export", "http://localhost/mcp", "--as", "crm", "-H", "Authorization: Bearer ${KEY}")
    assert (
        mcpdial(*words, "codex").out
        == '[mcp_servers.crm]\nurl = "http://localhost/mcp"\nbearer_token_env_var = "KEY"\n'
    )
    entry = {"type": "http", "url": "http://localhost/mcp", "headers": {"Authorization": "Bearer ${env:KEY}"}}
    assert mcpdial(*words, "vscode").json == {"servers": {"crm": entry}}
    run = mcpdial(*words, "zed", "--json")
    assert "in place of ${KEY}" in run.events[0]["log"]["message"] and run.json["entry"]["url"] == entry["url"]
    assert "only commands" in mcpdial(*words, "claude-desktop", status=2).err
    assert not list(mcpdial.home.iterdir()) and not list(mcpdial.folder.iterdir())


def test_search_names_its_own_option_for_a_slow_server(mcpdial, own):
    mcpdial.configure(own, slow={"command": "sh", "args": ["-c", "cat > /dev/null"], "startup_timeout_sec": 0.2})
    assert "raise --timeout" in mcpdial("search", "it", status=1).err


def test_search_asks_each_server_once(mcpdial, scripted, own):
    local, remote = scripted("stdio"), scripted("json")
    local.tools = [tool("take shot", description="Take a screenshot."), tool("rm", description="Delete a screenshot.")]
    remote.tools = [tool("crop", description="Crop an image, such as a photo or a screenshot."), tool("other")]
    mcpdial.configure(
        own,
        local={"command": local.target.command, "args": local.target.args, "disabledTools": ["rm"]},
        remote={"url": remote.target},
        typo={"command": "no-such-program"},
    )
    mcpdial.configure(strange={"command": "touch", "args": ["started"]})
    report = (run := mcpdial("search", "taking", "screenshots", "--json")).json
    assert report["tools"] == [local.tools[0] | {"server": "local"}, remote.tools[0] | {"server": "remote"}]
    assert [each["server"] for each in report["skipped"]] == ["strange", "typo"] and run.err == ""
    asked = len(local.requests), len(remote.requests)
    run = mcpdial("search", "crop")
    assert run.out.startswith("remote crop()  Crop an image") and "typo was not searched" in run.err
    assert (len(local.requests), len(remote.requests)) == asked and not (mcpdial.folder / "started").exists()
    remote.tools = [tool("resize")]
    assert "No tool matches" in mcpdial("search", "resize", status=1).err
    assert mcpdial("search", "resize", "--fresh").out == "remote resize()\n"
