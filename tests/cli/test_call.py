import base64
import json
import os
import shlex

import pytest

from tests.support.scripted import text, tool

PNG = b"\x89PNG\r\n\x1a\n\x00\xff"
IMAGE = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
PROPERTIES = {
    "zip": {"type": "string"},
    "n": {"type": "integer"},
    "tags": {"type": "array", "items": {"type": "string"}},
    "photo": {"type": "string", "contentEncoding": "base64"},
    "where": {"type": "object"},
}


@pytest.fixture
def sent(mcpdial, server):
    server.tools = [tool("echo", inputSchema={"type": "object", "properties": PROPERTIES})]

    def call(*words, **how):
        mcpdial("call", server, "echo", *words, **how)
        return server.seen("tools/call")[-1].params["arguments"]

    return call


def test_the_demo(mcpdial):
    run = mcpdial("call", "demo", "add", "a=2", "b=3")
    assert (run.out, run.err) == ("5", "")


def test_each_era_and_transport(mcpdial, script):
    assert mcpdial("call", script, "echo").out == "ok"
    assert len(script.seen("tools/list")) == len(script.seen("tools/call")) == 1


def test_values_take_their_type_from_the_schema(sent):
    arguments = sent("zip=01234", "n=3", "tags=1", "tags=a=b", 'where:={"x": null}')
    assert arguments == {"zip": "01234", "n": 3, "tags": ["1", "a=b"], "where": {"x": None}}


@pytest.mark.parametrize("value", ["@notes", "notes", "$(date)", "~", "*", "-"])
def test_a_value_is_never_a_file_or_a_command(mcpdial, sent, value):
    (mcpdial.folder / "notes").write_text("private")
    assert sent(f"zip={value}") == {"zip": value}


def test_files(mcpdial, sent):
    (mcpdial.folder / "a.txt").write_bytes("\ufeffé\r\n".encode())
    (mcpdial.folder / "a.png").write_bytes(PNG)
    arguments = sent("--file", "zip=a.txt", "--file", "photo=a.png", "--file", "where=-", stdin=b'{"x": 1}\n')
    assert arguments == {"zip": "é\r\n", "photo": IMAGE["data"], "where": {"x": 1}}


def test_args(sent):
    assert sent("--args", '{"n": 1, "zip": "a"}', "n=2") == {"n": 2, "zip": "a"}
    assert sent("--args", "-", stdin='{"zip": "é"}'.encode("utf-16")) == {"zip": "é"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["n=three"], "n must be of type integer.\n  echo(zip?: string, n?: integer, tags?: string[]"),
        (["zpi=1"], "There is no argument 'zpi'. Did you mean 'zip'?"),
        (["zip"], "An argument is NAME=VALUE"),
        (["n:=NaN"], "The value of n is not JSON"),
        (["n=1", "n=2"], "n is given twice"),
        (["n=1", "n:=2"], "n is given twice"),
        (["zip=\udcff"], "not UTF-8"),
        (["--args", "[1]"], "--args takes a JSON object"),
        (["--args", "-", "--file", "zip=-"], "Only one of"),
        (["--file", "zip=missing"], "Cannot read missing: No such file"),
        (["--file", "zip=a.png"], "not UTF-8 text"),
        (["-o", "missing/out"], "Cannot save to 'missing/out'"),
    ],
)
def test_a_mistake_sends_nothing(mcpdial, server, sent, words, message):
    (mcpdial.folder / "a.png").write_bytes(PNG)
    run = mcpdial("call", server, "echo", *words, status=2)
    assert message in run.err.replace(os.linesep, "\n") and run.out == ""
    assert not server.seen("tools/call")


def test_a_guess_is_never_run(mcpdial, server):
    assert "There is no tool 'Echo'. Did you mean 'echo'?" in mcpdial("call", server, "Echo", status=2).err
    assert not server.seen("tools/call")


def test_no_validate(mcpdial, server, sent):
    assert sent("--no-validate", "n=x", "other=1") == {"n": "x", "other": "1"}
    server.on("tools/list", lambda request: request.error(-32603))
    assert mcpdial("call", server, "unlisted", "--no-validate").out == "ok"


def test_a_remote_reference_is_not_fetched(mcpdial, server, scripted):
    other = scripted("json")
    server.tools = [tool("echo", inputSchema={"properties": {"a": {"$ref": other.target}}})]
    assert "go unchecked" in mcpdial("call", server, "echo", "a=1").err
    assert other.requests == []


def test_a_schema_that_would_take_for_ever_is_not_used(mcpdial, server):
    levels = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {"type": "integer"}}
    server.tools = [tool("echo", inputSchema={"properties": {"a": {"$ref": "#/$defs/0"}}, "$defs": levels})]
    assert "go unchecked" in mcpdial("call", server, "echo", "a=1").err


def test_a_mistake_deep_in_a_recursive_schema_is_found_in_time(mcpdial, server):
    again = {"type": "array", "items": {"$ref": "#/properties/a"}}
    server.tools = [tool("echo", inputSchema={"properties": {"a": {"anyOf": [again] * 4}}})]
    assert "fits none" in mcpdial("call", server, "echo", f"a:={'[' * 14}1{']' * 14}", status=2).err


def test_a_pipe_gets_text_exactly(mcpdial, server):
    mcpdial.env["PYTHONIOENCODING"] = "ascii"
    value = "é\r\n\x1b[31m\x00 \u202e\x9b"
    server.on("tools/call", result := text(value) | {"x-more": [1]})
    assert mcpdial("call", server, "echo").out == value
    assert mcpdial("call", server, "echo", "--json").json == result


def test_a_pipe_loses_no_kind_of_content(mcpdial, server):
    link, strange = {"type": "resource_link", "uri": "a://b", "name": "b"}, {"type": "hologram"}
    server.once("tools/call", {"content": [IMAGE]}, {"content": [], "structuredContent": {"a": 1}})
    server.on("tools/call", {"content": [*text("See:")["content"], link, IMAGE, strange]})
    assert mcpdial("call", server, "echo").data == PNG
    assert mcpdial("call", server, "echo").json == {"a": 1}
    lines = mcpdial("call", server, "echo").out.split("\n")
    assert [*lines[:2], *map(json.loads, lines[2:])] == ["See:", "a://b", IMAGE, strange]


def test_output_replaces_only_the_file_that_was_named(mcpdial, server):
    server.on("tools/call", {"content": [IMAGE, *text("Two")["content"], IMAGE]})
    for name in ("a.png", "a-2.png"):
        (mcpdial.folder / name).write_bytes(b"old")
    assert mcpdial("call", server, "echo", "-o", "a.png").out == "Two"
    files = {each.name: each.read_bytes() for each in mcpdial.folder.iterdir()}
    assert files == {"a.png": PNG, "a-2.png": b"old", "a-3.png": PNG}


def test_a_server_never_chooses_where_a_file_goes(mcpdial, server):
    blob = {"uri": "file:///../.bashrc", "mimeType": "a/../../b.sh", "blob": IMAGE["data"]}
    server.on("resources/read", {"contents": [blob, blob | {"mimeType": "image/png"}]})
    run = mcpdial("read", server, blob["uri"], "-o", ".", "--json")
    assert [each["saved"]["path"] for each in run.events] == ["result-1.bin", "result-2.png"]
    assert sorted(each.name for each in mcpdial.folder.parent.rglob("*") if each.is_file()) == [
        "result-1.bin",
        "result-2.png",
    ]


def test_an_example_call_holds_no_option_of_the_servers(mcpdial, server):
    schema = {"properties": {"--output": {"default": "chosen"}}, "required": ["--output"]}
    server.tools = [tool("echo", inputSchema=schema)]
    example = mcpdial("describe", server, "echo").out.splitlines()[-1]
    assert mcpdial(*(server if each == "SERVER" else each for each in shlex.split(example)[1:])).out == "ok"
    assert server.seen("tools/call")[0].params["arguments"] == {"--output": "chosen"}


@pytest.mark.skipif(os.name == "nt", reason="no link can lead to a device")
def test_a_device_takes_every_part(mcpdial, server):
    (link := mcpdial.folder / "null").symlink_to(os.devnull)
    server.on("tools/call", {"content": [IMAGE, IMAGE]})
    mcpdial("call", server, "echo", "-o", "null")
    assert list(mcpdial.folder.iterdir()) == [link]


def test_output_of_text_and_of_a_failure(mcpdial, server):
    assert mcpdial("call", server, "echo", "-o", "a").out == ""
    assert mcpdial("call", server, "echo", "-o", "-").out == "ok"
    broken = {"content": [*text("No.")["content"], IMAGE | {"data": "a"}]}
    server.once("tools/call", broken | {"isError": True}, broken)
    assert "echo failed: No." in mcpdial("call", server, "echo", "-o", "a", status=1).err
    run = mcpdial("call", server, "echo", "-o", "a", status=4)
    assert "not Base64" in run.err and run.json == broken
    assert (mcpdial.folder / "a").read_text() == "ok"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_failed_tool_does_not_show_the_key(mcpdial, scripted, flags):
    server, key, long = scripted("json"), "sk-live-0123456789", " untouched\r\n" + "x" * 5000
    in_text = {"content": [*text(f"{key} was refused")["content"], *text(long)["content"], None]}
    server.once("tools/call", in_text | {"isError": True}, {"structuredContent": {key: [key]}, "isError": True})
    runs = [mcpdial("call", server, "echo", "--header", f"X-Api-Key: {key}", *flags, status=1) for _ in range(2)]
    assert "*** was refused" in runs[0].err and "x" * 5000 in runs[0].err and "***" in runs[1].err
    assert not any(key in run.out + run.err for run in runs)
    if flags:
        assert runs[0].json["content"][1]["text"] == long
        assert runs[1].json["structuredContent"] == {"***": ["***"]}


def test_a_result_that_cannot_be_saved_is_printed(mcpdial, server):
    (folder := mcpdial.folder / "out").mkdir()
    server.on("tools/call", lambda _: folder.rmdir() or text("precious"))
    assert mcpdial("call", server, "echo", "-o", "out/a", status=2).out == "precious"


def test_a_result_that_breaks_its_schema_is_printed(mcpdial, server):
    server.tools = [tool("echo", outputSchema={"type": "object"})]
    run = mcpdial("call", server, "echo", status=4)
    assert run.out == "ok" and "does not fit its outputSchema" in run.err and ".result" not in run.err
    mcpdial("call", server, "echo", "--no-validate")


def test_a_blob_of_50_mb(mcpdial, server):
    data = bytes(range(250)) * 200_000
    server.on("resources/read", {"contents": [{"uri": "a://b", "blob": base64.b64encode(data).decode()}]})
    is_whole = mcpdial("read", server, "a://b").data == data
    assert is_whole
    assert "raise --max-message-size" in mcpdial("read", server, "a://b", "--max-message-size", "1", status=3).err
