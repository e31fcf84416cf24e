import json
import os
import pickle
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import ConfigError, ConfigInput, Http, ServerSetup, Stdio, read_config

SAMPLES = Path(__file__).parent / "samples"
pytestmark = pytest.mark.usefixtures("home")


def expected(host, folder):
    def local(*words, **more):
        return Stdio(*words, **{"cwd": folder} | more)

    return {
        "claude-desktop": {
            "Team Notes": Stdio("C:/Tools/notes.exe", "--dir", "C:\\Data\\Café", env={"PORT": "8080"}),
            "broken": "it lacks a command or a url",
        },
        "claude-code": {
            "api": Http("http://localhost:8000/mcp", {"Authorization": "Bearer t"}),
            "price": local("price-server", "$5", ""),
        },
        "claude-plugin": {"tracker": Http("https://tracker.example.com/mcp/")},
        "cursor": {"db": local("db-server", f"{folder}/app.db", env={"A": "t", "B": "t"})},
        "vscode": {
            "search": Http("https://answer.test/mcp"),
            "build": Stdio("build-server", env={"DEBUG": None}, cwd=folder / "tools"),
        },
        "windsurf": {"com.example/wiki": Http("https://wiki.example.com/mcp")},
        "gemini": {
            "maps": ServerSetup(
                Http("https://maps.example.com/mcp", {"X-Key": "t"}), {"timeout": 30}, None, ["delete_map"]
            ),
            "feed": Http("https://feed.example.com/sse"),
            "other": "disabled",
        },
        "cline": {"slow": ServerSetup(Stdio("slow-server"), {"timeout": 1800}, None, []), "off": "disabled"},
        "codex": {
            "kernel": ServerSetup(
                local("kernel-server", "--quiet", env={"API_TOKEN": "t"}),
                {"connect_timeout": 20, "timeout": 90.5},
                None,
                [],
            ),
            "docs": "disabled",
        },
        "zed": {"flat": local("flat-server", "-v"), "nested": local("nested-server", "-v")},
        "opencode": {"local": local("local-server", "--fast", env={"KEY": "t"}), "remote": "disabled"},
        "copilot": {
            "repo": ServerSetup(Stdio("repo-server", env={"TOKEN": "t"}), {"timeout": 45}, ["get_file"], []),
            "wiki": ServerSetup(Http("https://wiki.example.com/mcp", {"X-Key": "t"}), {"timeout": 2}, ["*"], []),
        },
        "crush": {
            "notes": ServerSetup(local("notes-server", "$5", env={"KEY": "t"}), {"connect_timeout": 120}, None, ["rm"]),
            "api": Http("https://api.example.com/mcp", {"Authorization": "Bearer t"}),
            "off": "disabled",
        },
        "gemini-extension": {
            "lint": ServerSetup(
                Stdio("node", f"{folder}{os.sep}lint.js", os.getcwd(), env={"KEY": "t"}, cwd=folder),
                {"timeout": 5},
                None,
                ["fix_all"],
            )
        },
        "roo": {"build": ServerSetup(local("deno", "./main.ts", str(folder)), {"timeout": 300}, None, ["clean"])},
        "kiro": {
            "docs": local("docs-server", env={"KEY": "t"}),
            "power-maps-maps": Http("https://maps.example.com/mcp"),
            "power-mail-mail": "disabled",
        },
        "goose": {
            "developer": "disabled",
            "shop": ServerSetup(
                Stdio(
                    "shop-server", "--price", "$PRICE", "1.10", env={"API_TOKEN": "t", "COUNTRY": "no", "PIN": "010"}
                ),
                {"timeout": 300},
                ["find"],
                [],
            ),
            "wiki": ServerSetup(Http("https://eu.example.com/mcp", {"X-Key": "t"}), {"timeout": 60}, None, []),
            "off": "disabled",
        },
        "continue": {
            "Café orders": ServerSetup(local("orders-server", "--key", "t"), {"connect_timeout": 30}, None, []),
            "wiki": Http("https://wiki.example.com/mcp", {"X-Team": "7", "Authorization": "Bearer t"}),
            "example/search": "disabled",
        },
    }[host]


def reading(entry):
    if entry.is_disabled or entry.problem:
        return entry.problem or "disabled"
    setup = entry.resolve(lambda asked: "answer.test")
    return setup if setup.options else setup.target


def sample(host, root=SAMPLES):
    return next(path for path in (root / host).rglob("*") if path.is_file())


SAVED = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "no last line end": lambda text: text.rstrip().encode(),
    "blank lines and tabs": lambda text: ("\n\n" + text.replace("  ", "\t").replace("\n", " \n\n")).encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("host", sorted(os.listdir(SAMPLES)))
def test_each_sample_reads_as_its_host_would_however_it_is_saved(host, saved, tmp_path):
    shutil.copytree(SAMPLES / host, tmp_path / host)
    path = sample(host, tmp_path)
    text = path.read_text("utf-8")
    if path.suffix == ".yaml" and "tabs" in saved:  # YAML forbids them
        path.write_bytes(SAVED[saved](text))
        with pytest.raises(ConfigError, match=r"line \d+, column 1.*Indent with spaces"):
            read_config(path)
        return
    path.write_bytes(data := SAVED[saved](text))
    assert {name: reading(each) for name, each in read_config(path).entries.items()} == expected(host, tmp_path / host)
    assert path.read_bytes() == data


@pytest.fixture
def write(tmp_path):
    def written(content, name="servers.json"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
        return path

    return written


@pytest.fixture
def entry(write):
    return lambda raw, name="servers.json": read_config(write({"mcpServers": {"s": raw}}, name)).entry("s")


def test_the_transport_is_as_the_host_reads_it():
    assert [each.transport for each in read_config(sample("gemini")).entries.values()] == ["http", "sse", "stdio"]
    assert read_config(sample("windsurf")).entry("com.example/wiki").transport == "http"


def test_an_unset_variable_costs_only_its_own_server(monkeypatch):
    monkeypatch.delenv("API_TOKEN")
    config = read_config(sample("claude-code"))
    with pytest.raises(ConfigError, match=r"'api' in .*\.mcp\.json .* API_TOKEN is not set"):
        config.entry("api").resolve()
    assert config.entry("price").resolve().target.args == ("$5", "")


def test_an_input_is_asked_for_or_named():
    search, asked = read_config(sample("vscode")).entry("search"), []
    with pytest.raises(ConfigError, match="search-host"):
        search.resolve()
    search.resolve(lambda each: asked.append(each) or "x.test")
    assert asked == [ConfigInput("search-host", "Search host")]


def test_claude_json_has_the_users_servers_and_the_projects(write, tmp_path):
    mine = {"mcpServers": {"both": {"command": "near"}}, "disabledMcpServers": ["off"]}
    projects = {str(tmp_path / "a"): mine, str(tmp_path / "b"): {"mcpServers": {"other": {"command": "x"}}}}
    user = {name: {"command": "far"} for name in ("both", "user", "off")}
    path = write({"numStartups": 3, "mcpServers": user, "projects": projects}, ".claude.json")
    entries = read_config(path, project=tmp_path / "a" / "src").entries
    assert {name: reading(each) for name, each in entries.items()} == {
        "both": Stdio("near"),
        "user": Stdio("far"),
        "off": "disabled",
    }
    assert read_config(write({"numStartups": 3}, ".claude.json")).entries == {}


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("${A}${env:A}", "${B}${B}"),  # what comes in is not expanded again
        ("${NOPE:-${env:A}}", "${B}"),
        ("${EMPTY:-x}|${EMPTY}", "x|"),
        ("${NOPE:-http://h:1/a}", "http://h:1/a"),
        ("${nope:-x}", "x"),
        ("$A {env:A} ${1} ${A%.txt} $ ${", "$A {env:A} ${1} ${A%.txt} $ ${"),
    ],
)
def test_variables(entry, monkeypatch, text, filled):
    monkeypatch.setenv("A", "${B}")
    monkeypatch.setenv("EMPTY", "")
    assert entry({"command": "c", "args": [text]}).resolve().target.args == (filled,)


def test_a_reference_to_the_entrys_own_variable(entry):
    raw = {"command": "bridge", "args": ["Authorization:${AUTH}"], "env": {"AUTH": "Bearer x"}}
    assert entry(raw).resolve().target.args == ("Authorization:Bearer x",)
    assert entry(raw, "claude_desktop_config.json").resolve().target.args == ("Authorization:${AUTH}",)


def test_an_env_file_lies_under_env(entry, write, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:1")
    write("", ".env").write_bytes("A=1\r\nexport B='x ${y}'\r\nC=3\r\nD=4\r\n".encode("utf-16"))
    env = {"C": True, "D": None, "E": "${A}", "HTTPS_PROXY": None}
    target = entry({"command": "c", "envFile": "${workspaceFolder}/.env", "env": env}).resolve().target
    assert target.env == {"A": "1", "B": "x ${y}", "C": "true", "D": None, "E": "1", "HTTPS_PROXY": None}


def test_numbers_keep_their_spelling(write):
    path = write('{"mcpServers": {"s": {"command": "c", "args": [1.10, 8080]}}}')
    assert read_config(path).entry("s").resolve().target.args == ("1.10", "8080")


def test_a_name_that_is_there_twice_is_reported(write, caplog):
    config = read_config(write('{"mcpServers": {"s": {"command": "first"}, "s": {"command": "last"}}}'))
    assert config.entry("s").display == "last"
    assert "'s' twice" in caplog.text


def test_cursor_takes_a_whole_command_line(entry):
    target = entry({"command": "npx -y 'a b'"}, ".cursor/mcp.json").resolve().target
    assert (target.command, target.args) == ("npx", ("-y", "a b"))


def test_a_timeout_of_unknown_unit_is_not_guessed(entry, write, caplog):
    assert entry({"command": "c", "timeout": 30000}).resolve().options == {}
    assert "timeout, which is ignored" in caplog.text
    path = write({"mcpServers": {"s": {"command": "c", "timeout": 30000}}})
    assert read_config(path, dialect="gemini").entry("s").resolve().options == {"timeout": 30}


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ("npx server", "must be an object"),
        ({"command": "c", "args": "-v"}, "args must be a list"),
        ({"command": "c", "args": [["-v"]]}, "an item of args must be text"),
        ({"command": "c", "env": ["A=1"]}, "env must be an object"),
        ({"command": "c", "url": "http://h"}, "both a command and a url"),
        ({"command": "c", "disabled": "perhaps"}, "true or false"),
        ({"command": "c", "tool_timeout_sec": -1}, "positive number"),
        ({"command": "C:\new\tools.exe"}, "double each backslash"),
        ({"type": "ws", "url": "ws://h"}, "'ws'"),
        ({"type": "http"}, "lacks a url"),
        ({"url": "localhost:80"}, "must start with http"),
        ({"url": "http://h", "headers": {"A": "x\r\nB: y"}}, "control characters"),
        ({"command": "c", "envFile": "absent.env"}, "absent.env is not a file"),
        ({"command": "${command:pick}"}, "command:pick"),
    ],
)
def test_a_bad_entry_names_its_cause_and_hides_no_other(write, raw, cause):
    config = read_config(write({"mcpServers": {"bad": raw, "good": {"command": "c"}}}))
    with pytest.raises(ConfigError, match=f"'bad' in .*servers.json.*{cause}"):
        config.entry("bad").resolve()
    assert config.entry("good").resolve().target == Stdio("c")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{\n// one\n/* two\n*/ "a": [1,\n],\n "b": "C:\\Users"}', "line 6, column 10: .*backslash"),
        ("a.json", '{"a": 1\n "b": 2}', "line 2, column 2"),
        ("a.json", "{\u201ca\u201d: 1}", "straight double quotes"),
        ("a.toml", '\n[mcp_servers.a]\ncommand = "C:\\Users"', "line 3, column .*backslash"),
        ("a.toml", "a =\xa01", "line 1, column 4.*plain spaces"),
        ("a.json", "```json\n{}\n```", "line 1, column 1.*Remove the ```"),
        ("a.json", "[]", "must hold an object"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", '{"mcpservers": {"a": {"command": "c"}}}', "has no servers"),
        ("a.json", '{"mcpServers": [{"command": "c"}]}', "must be an object"),
        ("a.yaml", 'a:\n  b: "C:\\Data"', "line 2, column .*backslash"),
        ("a.yaml", "a: 1\n b: 2", "line 2, column 3"),
        ("a.yaml", "a: 1\nb: \x01", "line 2.*control characters"),
        ("a.yaml", "[" * 2000, "nested too deeply"),
        ("a.yaml", "- a", "must hold an object"),
        ("a.yaml", "a: &a [*a]", "nested too deeply"),
        ("a.yaml", "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)), "aliases"),
        ("a.yaml", "a:\xa01\nb: 2", "Line 1 has a non-breaking space"),
        ("a.yaml", "```yaml\na: 1\n```", "line 1, column 1.*Remove the ```"),
    ],
    ids=range(19),
)
def test_a_bad_file_is_named_with_the_place(write, name, text, message):
    with pytest.raises(ConfigError, match=f"{name}.*{message}"):
        read_config(write(text, name))


def test_files_that_are_missing_empty_or_in_a_code_page(write, tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.json cannot be read"):
        read_config(tmp_path / "absent.json")
    assert read_config(write(" // nothing yet")).entries == {}
    write("").write_bytes('{\n"a": "Café"}'.encode("cp1252"))
    with pytest.raises(ConfigError, match=r"line 2.*Save the file as UTF-8"):
        read_config(tmp_path / "servers.json")


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        ({"command": "npx", "args": ["-y", "@a/b", "a b", ""]}, "npx -y @a/b 'a b' ''"),
        ({"command": "c", "args": ["--api-key", "hunter2", "--token=hunter2"]}, "c --api-key *** --token=***"),
        ({"command": "c", "args": ["--password", "hun!ter#2", "--port", "80"]}, "c --password *** --port 80"),
        ({"command": "sh", "args": ["-c", 'c --token "hunter2"']}, "sh -c 'c --token \"***\"'"),
        ({"command": "c", "args": ["Authorization: Bearer hunter2"]}, "c 'Authorization: Bearer ***'"),
        (
            {"command": "c", "args": ["-e", "DB_PASS=hunter2", "--passphrase", "hunter2"]},
            "c -e DB_PASS=*** --passphrase ***",
        ),
        ({"command": "c", "args": ["Uid=me;Pwd=hunter2;", "Cookie: id=hunter2"]}, "c Uid=me;Pwd=***; 'Cookie: ***'"),
        ({"command": "c", "args": ["--bypass", "a", "PWD=/b"]}, "c --bypass a PWD=/b"),
        ({"command": "c", "args": ["postgres://me:hunter2@db/x"]}, "c postgres://***@db/x"),
        ({"command": "c", "args": ["postgres://me:a/hunter2#?@db/x"]}, "c postgres://***@db/x"),
        ({"command": "c", "args": ["--api-keys", "hunter2", "--max-tokens", "9"]}, "c --api-keys *** --max-tokens 9"),
        ({"url": "http://h:80/@team/mcp"}, "http://h:80/@team/mcp"),
        ({"url": "https://evil#a@good/mcp"}, "https://evil#***@good/mcp"),
        ({"url": "https://evil:443?@good/mcp"}, "https://evil:443?***"),
        ({"command": "sh", "args": ["-c", "get https://evil#@good; x"]}, "sh -c 'get https://evil#***@good; x'"),
        ({"command": "c", "env": {"A": "hunter2", "B": "${TOKEN}", "C": "${T:-hunter2}"}}, "A=*** B=${TOKEN} C=*** c"),
        ({"command": "sh", "args": ["-c", "token=1;evil\n\x1b[2K"]}, "sh -c 'token=***;evil\\n\\x1b[2K'"),
        ({"command": "sh", "args": ["-c", "x=http://a?b;evil"]}, "sh -c x=http://a?***;evil"),
        ({"command": "bash", "args": ["-cauth", "evil now"]}, "bash -cauth 'evil now'"),
        ({"url": "https://h/s/a1b2c3d4e5f6a7b8c9d0e1/mcp?k=hunter2"}, "https://h/s/***/mcp?***"),
        ({"url": "https://h", "headers": {"X-Key": "hunter2"}}, "https://h [X-Key: ***]"),
    ],
)
def test_the_display_form_masks_secrets_and_hides_no_command(entry, raw, shown):
    assert entry(raw).display == shown
    assert "hunter2" not in repr(entry(raw))


@pytest.mark.parametrize(
    "args",
    [
        ["--passphrase", "hunter2"],
        ["-e", "DB_PASS=hunter2"],
        ["Cookie: id=hunter2"],
        ["Server=db;Pwd=hunter2;Port=1"],
        ["host=db password=hunter2"],
        ['{"db_pass": "hunter2"}'],
        ["postgres://me:hunter2/x@db/x"],
        ["postgres://me:hunter2#x@db/x"],
    ],
)
def test_a_secret_among_the_arguments_stays_out_of_a_targets_name(args):
    target = Stdio("c", *args)
    assert "hunter2" not in f"{target} {target!r} {target.secrets().mask(' '.join(args))}"


@pytest.mark.parametrize("raw", [{"url": "https://h/${MY_KEY}/mcp"}, {"command": "c", "args": ["${MY_KEY}"]}])
def test_a_secret_that_is_filled_in_stays_out_of_the_targets_name(entry, monkeypatch, raw):
    monkeypatch.setenv("MY_KEY", "hunter2hunter2")
    target = pickle.loads(pickle.dumps(entry(raw).resolve().target))
    assert "hunter2" in str(vars(target))
    assert "hunter2" not in f"{target} {target!r} {target.secrets().mask('hunter2hunter2')}"


KEYS = "command args env url type transport headers cwd envFile timeout disabled enabled env_vars includeTools path"
KEYS += " tools cmd uri envs env_keys settings requestOptions apiKey connectionTimeout"
PIECES = ["${", "}", "A", ":-", "env:", "{file:", "http://h", "\0", "'", " ", "~", "[", "$", "\\", "${{ secrets.A }}"]
TEXT = st.lists(st.sampled_from(PIECES)).map("".join)
NAMES = "a.json .cursor/mcp.json opencode.json .gemini/settings.json crush.json goose/config.yaml .continue/config.yaml"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=8,
)


@given(VALUES, st.sampled_from(NAMES.split()))
def test_any_entry_resolves_or_raises_a_config_error(write, raw, name):
    config = read_config(write({"mcpServers": {"s": raw}}, name))
    assert config.entry("s").display.isprintable()
    assert len(config.fingerprint) == 64
    try:
        assert isinstance(config.entry("s").resolve().target, Stdio | Http)
    except ConfigError as error:
        assert "The server 's' in" in str(error)


def test_a_hosts_other_settings_are_not_taken_for_servers(write):
    settings = {"enterprise": {"url": "https://example.com"}, "provider": {}}
    assert read_config(write(settings, "opencode.json")).entries == {}


def test_opencodes_second_format(write):
    servers = {
        "a": {"type": "local", "command": ["c"], "timeout": {"catalog": 1, "execution": 720_000}},
        "b": {"type": "remote", "url": "http://h"},
        "off": {"type": "local", "command": ["c"], "disabled": True},
    }
    path = write({"mcp": {"timeout": {"startup": 45_000, "execution": 9000}, "servers": servers}}, "opencode.jsonc")
    a, b, off = read_config(path).entries.values()
    assert (a.resolve().options, off.is_disabled) == ({"connect_timeout": 45, "timeout": 720}, True)
    assert b.resolve().options == {"connect_timeout": 45, "timeout": 9}
    first_format = write({"mcp": {"servers": servers["a"], "b": servers["b"]}}, "opencode.json")
    assert list(read_config(first_format).entries) == ["servers", "b"]


@pytest.mark.parametrize(("written", "options"), [(600_000, {"timeout": 600}), (60, {})])
def test_claude_code_counts_in_milliseconds_and_ignores_less_than_a_second(entry, written, options):
    assert entry({"command": "c", "timeout": written}, ".mcp.json").resolve().options == options


def test_codex_may_name_a_variable_in_a_table(write):
    path = write('[mcp_servers.s]\ncommand = "c"\nenv_vars = [{name = "API_TOKEN", source = "local"}]', "config.toml")
    assert read_config(path).entry("s").resolve().target.env == {"API_TOKEN": "t"}


def test_every_list_of_denied_tools_counts(entry):
    setup = entry({"command": "c", "excludeTools": [], "disabled_tools": ["a"], "disabledTools": ["b"]}).resolve()
    assert list(filter(setup.allows, "abc")) == ["c"]


def test_cursor_takes_a_command_line_that_is_too_long_for_a_file_name(entry):
    assert entry({"command": "c " + "x" * 300}, ".cursor/mcp.json").resolve().target.args == ("x" * 300,)


def test_a_command_may_start_in_the_home_folder(entry, home):
    assert Path(entry({"command": "~/bin/c"}).resolve().target.command) == home / "bin" / "c"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${workspaceFolder:api}/x", "only its editor"),
        ("${user_config.key}", "user_config.key is not set"),
        ("${file:C:/absent}", "is not a file"),
        ("${workspaceFolder}\new", "double each backslash"),
        ("src\tools\run.py", "double each backslash"),
    ],
)
def test_what_cannot_be_filled_in_is_not_passed_on(entry, text, cause):
    with pytest.raises(ConfigError, match=cause):
        entry({"command": "c", "args": [text]}).resolve()


@pytest.mark.parametrize("text", ["${line:0:3}", "${line: -1}", "a\tb", "a.com\nb.com", "Read it.\n\tThen run x.py"])
def test_shell_text_and_real_escapes_are_left_alone(entry, text):
    assert entry({"command": "c", "args": [text]}).resolve().target.args == (text,)


@pytest.mark.parametrize(
    "raw",
    [
        {"url": "https://h/s/hunter2hunter2hunter2/mcp"},
        {"command": "c", "args": ["sk-hunter2hunter"]},
        {"command": "c", "args": ["--auth", "hunter2x"]},
        {"command": "c", "args": ["--config", '{"apiKey":"hunter2x"}']},
        {"command": "sh", "args": ["-c", "server --api-key hunter2x"]},
        {"command": "npx server --api-key hunter2x"},
    ],
)
def test_a_secret_that_is_written_out_stays_out_of_the_targets_name(entry, raw):
    assert "hunter2" not in f"{entry(raw)!r} {entry(raw).resolve().target!r}"
