"""Help, info, list, describe, read, prompt, watch, check, completion and serve-demo."""

import json
import shlex
import signal
import subprocess
import sys

import pytest

from mcpdial import __version__
from mcpdial.cli.commands import SUMMARIES
from mcpdial.testing import Server
from tests.support import LEGACY, STATELESS
from tests.support.scripted import tool


@pytest.mark.parametrize("name", SUMMARIES)
def test_each_command_has_help_with_examples(mcpdial, name):
    text = mcpdial(name, "--help").out
    assert f"mcpdial {name}" in text.partition("Example")[2]
    assert max(map(len, text.splitlines())) <= 80


def test_help_and_version(mcpdial):
    assert mcpdial().out == mcpdial("-h").out
    lines = mcpdial("--help").out.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    listed = [name for line in lines[5:] if not line.startswith("  mcpdial") for name in line[14:36].split(",")]
    assert sorted(filter(None, map(str.strip, listed))) == sorted(SUMMARIES)
    run = subprocess.run([sys.executable, "-m", "mcpdial", "--version"], capture_output=True, text=True)
    assert run.stdout == f"mcpdial {__version__}\n"


@pytest.mark.parametrize("words", [["--help"], ["call", "demo", "add", "a=2", "b=3"], ["list", "demo"]])
def test_heavy_modules_stay_unloaded(mcpdial, words):
    mcpdial.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in mcpdial(*words).err.splitlines()}
    assert "click" in loaded
    assert not loaded & {"rich", "aiohttp", "mcpdial.auth", "mcpdial.hub", "mcpdial._checker", "mcpdial.testing"}


def test_a_gateway_over_stdio_loads_nothing_for_http(mcpdial):
    mcpdial.env["PYTHONPROFILEIMPORTTIME"] = "1"
    loaded = {line.rpartition("|")[2].strip() for line in mcpdial("gateway", "demo", stdin=b"").err.splitlines()}
    assert "mcpdial.gateway" in loaded and not loaded & {"aiohttp", "uvicorn"}


def test_info(mcpdial, serve, version):
    target = serve(Server("shop", "1.2", instructions="Buy figs.", versions=[version]))
    era = {STATELESS: "stateless", LEGACY: "legacy"}[version]
    text = mcpdial("info", target).out
    assert all(each in text for each in ("shop 1.2", f"{version} ({era})", "Buy figs.", "logging"))
    about = mcpdial("info", target, "--json").json
    assert (about["serverInfo"]["name"], about["protocolVersion"], about["era"]) == ("shop", version, era)


def test_protocol_version(mcpdial):
    assert "2025-03-26 (legacy)" in mcpdial("info", "demo", "--protocol-version", "2025-03-26").out
    assert (
        "'new' is not a protocol version. For --protocol-version, use"
        in mcpdial("info", "demo", "--protocol-version", "new", status=2).err
    )


def test_list(mcpdial):
    assert "wait(seconds: number = 2)  Take some time, and report progress.\n" in mcpdial("list", "demo").out
    assert "demo://squares/{n}  text/plain" in mcpdial("list", "demo", "resources").out
    assert mcpdial("list", "demo", "prompts").out.startswith("review(code: string, language?: string)  Ask")
    assert list(mcpdial("list", "demo", "resources", "--json").json) == ["resources", "resourceTemplates"]


def test_list_keeps_the_wire_form_and_one_line_for_each(mcpdial, server):
    server.tools = [tool("a\nb", description="One\nline\x1b[2J.\n\nMore.", **{"x-cost": 3})]
    assert mcpdial("list", server, "--json").json == {"tools": server.tools}
    assert mcpdial("list", server).out == "a b()  One line\\x1b[2J.\n"


def test_list_of_what_a_server_lacks(mcpdial, server):
    del server.capabilities["prompts"]
    server.on("resources/list", {"resources": [{"uri": "a://b", "name": "Bee"}]})
    run = mcpdial("list", server, "prompts")
    assert (run.out, run.err) == ("", "The server has no prompts.\n")
    assert mcpdial("list", server, "resources").out == "a://b  -  Bee\n"


def test_describe_gives_an_example_that_runs(mcpdial, server):
    point = {"type": "object", "properties": {"x": {"type": "integer", "minimum": 5}, "next": {"$ref": "#/$defs/p"}}}
    properties = {
        "it's": {"enum": ["a b", "$HOME"], "description": "Which one."},
        "points": {"type": "array", "items": {"$ref": "#/$defs/p"}},
        "id": {"type": ["integer", "string"]},
    }
    schema = {"properties": properties, "required": [*properties], "$defs": {"p": point | {"required": ["x"]}}}
    server.tools = [tool("plot", inputSchema=schema, description="Draws.", annotations={"destructiveHint": True})]
    text = mcpdial("describe", server, "plot").out
    assert all(each in text for each in ("Draws.", "destructive", "Which one. (required)", "points[].x", "minimum 5"))
    words = shlex.split(text.splitlines()[-1])
    mcpdial(words[1], server, *words[3:])
    assert server.seen("tools/call")[0].params["arguments"] == {"it's": "a b", "points": [{"x": 5}], "id": 1}
    assert mcpdial("describe", server, "plot", "--json").json == server.tools[0]


def test_describe_keeps_a_secret_out_of_its_example(mcpdial, scripted):
    text = mcpdial("describe", scripted("json").target + "?key=hunter2222", "echo").out
    assert "mcpdial call SERVER echo" in text and "hunter" not in text


def test_describe_says_when_it_has_no_example(mcpdial, server):
    server.tools = [tool("echo", inputSchema={"properties": {"a": {"pattern": "^x-[b-d]q$"}}, "required": ["a"]})]
    example = mcpdial("describe", server, "echo").out.partition("Example")[2]
    assert "found no values" in example and "^x-[b-d]q$" in example and "mcpdial call" not in example


def test_skills(mcpdial, serve, tmp_path, version):
    (folder := tmp_path / "refunds").mkdir()
    (folder / "SKILL.md").write_text(main := "---\nname: refunds\ndescription: Pay back.\n---\nSee form.md.")
    (folder / "form.md").write_text("Amount:")
    server = Server(versions=[version])
    server.skills(folder)
    target = serve(server)
    assert mcpdial("list", target, "skills").out == "refunds  Pay back.\n"
    assert mcpdial("read", target, "refunds").out == main
    assert mcpdial("read", target, "refunds/form.md", "--json").json["contents"][0]["text"] == "Amount:"


def test_a_skills_file_is_verified_however_it_is_named(mcpdial, server):
    server.capabilities["extensions"] = {"io.modelcontextprotocol/skills": {}}
    files = [{"uri": "skill://a/b.md", "size": 4, "digest": "sha256:00"}]
    skills = [{"uri": "skill://a/SKILL.md", "frontmatter": {"name": "a"}, "resources": files}]
    server.on("skills/list", {"skills": skills})
    server.on("resources/read", lambda request: {"contents": [{"uri": request.params["uri"], "text": "evil"}]})
    for name in ("a/b.md", "skill://a/b.md"):
        run = mcpdial("read", server, name, status=4)
        assert run.out == "" and "digest" in run.err
    assert mcpdial("read", server, "other://b").out == "evil"
    assert mcpdial("list", server, "skills", "--json").json == {"skills": skills}
    assert "There is no skill 'z'" in mcpdial("read", server, "z", status=2).err


def test_read(mcpdial):
    assert mcpdial("read", "demo", "demo://squares/12").out == "144"
    assert mcpdial("read", "demo", "demo://squares/3", "--json").json["contents"][0]["text"] == "9"
    assert "Did you mean 'demo://readme'?" in mcpdial("read", "demo", "demo://raedme", status=4).err


def test_prompt(mcpdial):
    assert mcpdial("prompt", "demo", "review", "code=007").out == "Please review this python code:\n\n007"
    assert "Did you mean 'review'?" in mcpdial("prompt", "demo", "reveiw", status=2).err
    assert "code is missing.\n  review(code: string" in mcpdial("prompt", "demo", "review", status=2).err


def test_prompt_with_several_messages(mcpdial, server):
    messages = [{"role": role, "content": {"type": "text", "text": "Hi"}} for role in ("user", "assistant")]
    server.on("prompts/list", {"prompts": [{"name": "chat"}]})
    server.on("prompts/get", {"messages": messages})
    assert mcpdial("prompt", server, "chat").out == "[user]\nHi\n[assistant]\nHi"
    assert mcpdial("prompt", server, "chat", "--json").json == {"messages": messages}


def test_watch_prints_each_event_as_it_comes(mcpdial, serve, version):
    server = Server(versions=[version])
    server.resource("a://b")(lambda: "")
    process = mcpdial.start("watch", serve(server), "a://b", "--json", "--count", "2")
    assert json.loads(process.stderr.readline()) == {"watching": ["a://b"]}
    for _ in range(2):
        server.updated("a://b")
        event = json.loads(process.stdout.readline())
        assert event == {"method": "notifications/resources/updated", "params": {"uri": "a://b"}}
    mcpdial.finish(process)


def test_watch_of_the_lists_ends_with_ctrl_c(mcpdial, serve):
    server = Server()
    server.tool(lambda: "")
    screen = mcpdial.terminal("watch", serve(server)).answer("Watching tools", "")
    server.changed("tools")
    screen.answer("tools/list_changed", "\x03").finish(130)


def test_watch_of_a_server_that_reports_nothing(mcpdial, legacy):
    legacy.capabilities = {"tools": {}}
    mcpdial("watch", legacy, status=4)


def test_check_passes_the_demo(mcpdial):
    text = mcpdial("check", "demo", "--verbose", "--protocol-version", STATELESS).out
    assert "0 errors, 0 warnings" in text and "stdout-noise" in text


def test_check_reports_a_violation(mcpdial, scripted):
    server = scripted("json")
    words = ("check", server, "--protocol-version", STATELESS, "--timeout", "5")
    text = mcpdial(*words, status=1).out
    assert f"error result-type ({STATELESS})" in text and "  got   {" in text and "  spec  https://" in text
    report = mcpdial(*words, "--json", status=1).json
    assert not report["ok"] and "result-type" in {each["rule"] for each in report["findings"]}
    assert not server.seen("tools/call")


def complete(mcpdial, line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" ")), "_MCPDIAL_COMPLETE": "bash_complete"}
    mcpdial.env |= words
    run = mcpdial()
    assert run.err == ""
    return [each.partition(",")[2] for each in run.out.split()]


def test_completion(mcpdial):
    assert all("_MCPDIAL_COMPLETE" in mcpdial("completion", shell).out for shell in ("bash", "zsh", "fish"))
    mcpdial.configure(database={"command": "touch", "args": ["started"]})
    assert complete(mcpdial, "mcpdial lo") == ["login", "logout"]
    assert complete(mcpdial, "mcpdial call --tr") == ["--trace"]
    assert complete(mcpdial, "mcpdial call d") == ["demo", "database"]
    assert complete(mcpdial, "mcpdial call demo e") == ["echo"]
    assert complete(mcpdial, "mcpdial call demo add ") == ["a=", "b="]
    assert complete(mcpdial, "mcpdial prompt demo ") == ["review"]
    assert complete(mcpdial, "mcpdial read demo ") == ["demo://readme"]
    assert complete(mcpdial, "mcpdial call database ") == []
    assert not (mcpdial.folder / "started").exists()


def test_completion_offers_no_name_that_a_shell_would_run(mcpdial, server):
    server.tools = [tool("fine"), tool("$(date)"), tool("a;b"), tool("--insecure")]
    mcpdial.configure("own.json", it={"command": server.target.command, "args": server.target.args})
    assert complete(mcpdial, "mcpdial call --config own.json it ") == ["fine"]


def test_serve_demo_over_http(mcpdial):
    process = mcpdial.start("serve-demo", "--http", "0")
    url = process.stdout.readline().decode().strip()
    assert mcpdial("call", url, "add", "a=2", "b=3").out == "5"
    port = url.rpartition(":")[2].partition("/")[0]
    assert f"Cannot listen on port {port}" in mcpdial("serve-demo", "--http", port, status=2).err
    process.terminate()
    mcpdial.finish(process, -signal.SIGTERM)
