"""Whatever goes to a provider is checked against the request types in that provider's own package."""

import base64
import copy
import json
import re
import struct
import threading
import zlib
from collections.abc import Iterator
from functools import cache
from importlib import import_module

import jsonschema_rs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from mcpdial import AsyncHub, AsyncToolbox, Client, ConfigError, Stdio, Toolbox
from mcpdial.testing.demo import demo
from mcpdial.toolbox.calls import coerced
from mcpdial.toolbox.providers import Gemini
from mcpdial.toolbox.schemas import adapt
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import text, tool


def png(width, height):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    head, rows = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0), zlib.compress(bytes((width + 1) * height))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def image(data):
    return {"type": "image", "mimeType": "image/png", "data": base64.b64encode(data).decode()}


PIXELS = png(2, 2)
IMAGE = image(PIXELS)
STRING, NUMBER = {"type": "string"}, {"type": "number"}

# For each provider: its type of a tool, of a message, and of what the model says.
TYPES = {
    "openai-chat": ("openai.types.chat", "ChatCompletionToolParam", "ChatCompletionToolMessageParam", "ChatCompletion"),
    "openai-responses": ("openai.types.responses", "FunctionToolParam", "ResponseInputItemParam", "Response"),
    "anthropic": ("anthropic.types", "ToolParam", "MessageParam", "Message"),
    "gemini": ("google.genai.types", "Tool", "Content", "GenerateContentResponse"),
}


@pytest.fixture(params=TYPES)
def provider(request):
    return request.param


@cache
def type_of(provider, which):
    return getattr(import_module(TYPES[provider][0]), TYPES[provider][which])


@cache
def adapter(provider, which):
    return TypeAdapter(type_of(provider, which))


def unrolled(value):
    """Pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: unrolled(each) for key, each in value.items()}
    return list(map(unrolled, value)) if isinstance(value, list | Iterator) else value


def check(provider, which, values):
    for value in json.loads(json.dumps(values)):
        checked = adapter(provider, which).validate_python(value)
        # Gemini's types refuse an unknown key. The others drop it, which the comparison shows.
        assert provider == "gemini" or unrolled(checked) == value
    return values


def reply(provider, *calls):
    """A response object of the provider's own, with some text and these calls."""
    numbered = [(f"c{n}", name, arguments) for n, (name, arguments) in enumerate(calls)]
    encoded = [(id, {"name": name, "arguments": a if type(a) is str else json.dumps(a)}) for id, name, a in numbered]
    common = {"id": "r", "model": "m"}
    if provider == "openai-chat":
        made = [{"id": id, "type": "function", "function": function} for id, function in encoded]
        message = {"role": "assistant", "content": "Hm.", "tool_calls": made or None}
        choices = [{"index": 0, "finish_reason": "stop", "message": message}]
        wire = common | {"object": "chat.completion", "created": 0, "choices": choices}
    elif provider == "openai-responses":
        output = [{"type": "reasoning", "id": "x", "summary": []}]
        output += [{"type": "function_call", "call_id": id, **function} for id, function in encoded]
        wire = common | {"object": "response", "created_at": 0, "output": output}
        wire |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    elif provider == "anthropic":
        content = [{"type": "text", "text": "Hm."}]
        content += [{"type": "tool_use", "id": id, "name": name, "input": a} for id, name, a in numbered]
        usage = {"input_tokens": 1, "output_tokens": 1}
        wire = common | {"type": "message", "role": "assistant", "content": content, "usage": usage}
    else:
        parts = [{"text": "Hm.", "thought_signature": b"\xff"}]
        parts += [{"function_call": {"id": id, "name": name, "args": a}} for id, name, a in numbered]
        wire = {"candidates": [{"content": {"role": "model", "parts": parts}}]}
    kind = type_of(provider, 3)
    return kind.model_validate(wire) if provider == "gemini" else kind.construct(**wire)


def results(provider, messages):
    """Each call's id, its text, and whether it is marked as an error."""
    check(provider, 2, messages)
    if provider == "anthropic":
        return [(r["tool_use_id"], r["content"][0]["text"], r["is_error"]) for r in messages[0]["content"]]
    if provider == "gemini":
        responses = [part["function_response"] for part in messages[0]["parts"]]
        return [(r["id"], *r["response"].values(), "error" in r["response"]) for r in responses]
    pairs = [(m["tool_call_id"], m["content"]) if "role" in m else (m["call_id"], m["output"]) for m in messages]
    return [(id, said, said.startswith("Error: ")) for id, said in pairs]


@pytest.fixture
def toolbox(runtime):
    kind = AsyncToolbox if runtime.is_async else Toolbox
    return lambda source, provider: BlockingProxy(runtime, kind(source.real, provider))


@pytest.fixture
def wired(scripted):
    """A scripted server, and a blocking client of it."""
    script = scripted("json")
    with Client(script.target) as client:
        yield script, client


NODE = {"type": "object", "properties": {"name": STRING, "kids": {"type": "array", "items": {"$ref": "#/$defs/n"}}}}
AWKWARD = {
    "no properties": {"type": "object"},
    "nothing": {},
    "php": {"type": "object", "properties": [], "required": None},
    "root.anyOf": {
        "anyOf": [
            {"type": "object", "properties": {"k": {"const": "a"}, "id": NUMBER}, "required": ["k", "id"]},
            {"type": "object", "properties": {"k": {"const": "b"}, "url": STRING}, "required": ["k", "url"]},
        ]
    },
    "root/allOf": {"allOf": [{"$ref": "#/definitions/a"}, {"properties": {"b": NUMBER}}], "definitions": {"a": NODE}},
    "tree": {"$ref": "#/$defs/n", "$defs": {"n": NODE}},
    "draft 4": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "properties": {
            "n": {"minimum": 0, "exclusiveMinimum": True, "required": True},
            "pair": {"type": "array", "items": [STRING, NUMBER]},
            "list": {"type": "array"},
            "far": {"$ref": "https://example.com/s.json", "description": "Far."},
        },
    },
    "odata": {"type": "object", "properties": {"$filter": STRING, "top": NUMBER}, "required": ["$filter"]},
}


def test_the_check_can_fail(provider):
    with pytest.raises((ValidationError, AssertionError)):
        check(provider, 1, [{"type": "function", "name": "a", "inputSchema": {}}])


def test_definitions_fit_the_providers_types(provider, wired):
    script, client = wired
    script.tools = [tool(name, inputSchema=schema, description="D.") for name, schema in AWKWARD.items()]
    defined = check(provider, 1, Toolbox(client, provider).definitions())
    functions = defined[0]["function_declarations"] if provider == "gemini" else [d.get("function", d) for d in defined]
    assert len(functions) == len(AWKWARD)
    for function in functions:
        schema = function.get("parameters") or function.get("input_schema") or function["parameters_json_schema"]
        assert re.fullmatch(r"[A-Za-z_][\w-]{0,63}", function["name"])
        assert schema["type"] == "object" and isinstance(schema["properties"], dict)
        assert not {"anyOf", "oneOf", "allOf"} & set(schema) and "$ref" not in json.dumps(schema)
        assert jsonschema_rs.meta.is_valid(schema)


def test_a_root_choice_becomes_one_object():
    assert adapt(AWKWARD["root.anyOf"]) == {
        "type": "object",
        "properties": {"k": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "id": NUMBER, "url": STRING},
        "required": ["k"],
        "description": 'Give k="a" and id, or k="b" and url.',
    }


def extending(name):
    return {"allOf": [{"properties": {name: STRING}, "required": [name]}]}


@pytest.mark.parametrize(
    "both",
    [{"allOf": [extending("a"), extending("b")]}, {"$ref": "#/$defs/a", **extending("b")}],
    ids=["allOf", "$ref"],
)
def test_parts_that_have_parts_of_their_own_keep_every_property(both):
    defs = {"$defs": {"a": extending("a")}}
    inner = adapt({"properties": {"x": both}} | defs, Gemini.keywords)["properties"]["x"]
    for merged in (inner, adapt(both | defs)):
        assert merged["properties"] == {"a": STRING, "b": STRING} and sorted(merged["required"]) == ["a", "b"]


def test_a_choice_in_a_part_of_the_root_is_said_and_narrows_nothing():
    choice = {"anyOf": [{"properties": {"k": {"const": "a"}}}, {"required": ["id"]}]}
    base = {"description": "It.", "properties": {"k": STRING, "id": NUMBER}}
    adapted = adapt({"allOf": [base, choice]})
    assert adapted == base | {"type": "object", "description": 'It. Give k="a", or id.'}


def test_the_condition_of_each_part_of_the_root_stays_whole():
    conditions = [
        {"if": {"required": ["a"]}, "then": {"required": ["x"]}},
        {"if": {"required": ["b"]}, "then": {"required": ["y"]}, "else": {"not": {"required": ["y"]}}},
    ]
    accepts = jsonschema_rs.validator_for(adapt({"allOf": conditions})).is_valid
    given = ["ax", "by", "a", "b", "y"]
    assert [names for names in given if accepts(dict.fromkeys(names))] == ["ax", "by"]


def test_references_are_written_out_and_recursion_is_cut():
    inner = adapt(AWKWARD["tree"])["properties"]["kids"]["items"]
    assert inner["properties"] == {"name": STRING, "kids": {"type": "array", "items": {"type": "object"}}}
    doubling = {str(n): {"properties": {k: {"$ref": f"#/$defs/{n + 1}"} for k in "ab"}} for n in range(60)}
    assert len(json.dumps(adapt({"$ref": "#/$defs/0", "$defs": doubling}))) < 500_000


def test_names_and_data_are_not_taken_for_keywords():
    schema = {"type": "object", "properties": {"id": STRING, "$ref": {"default": {"$ref": "#", "id": None}}}}
    assert adapt(schema) == schema


def test_gemini_is_told_in_words_what_it_has_no_keyword_for():
    schema = {"properties": {"a": {"type": "string", "pattern": "^x", "x-y": 1}, "b": {"const": 2}}, "required": ["c"]}
    assert adapt(schema, Gemini.keywords) == {
        "type": "object",
        "properties": {"a": {"type": "string", "description": '(pattern: "^x")'}, "b": {"enum": [2]}},
        "required": [],
    }


WORDS = """
type properties items anyOf oneOf allOf $ref $defs required enum const description a object array # #/$defs/a
title format pattern minimum exclusiveMinimum maxLength multipleOf uniqueItems examples dependencies dependentRequired
"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 1) | st.sampled_from(WORDS.split()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS.split()), inner, max_size=4),
    max_leaves=15,
)


@given(st.dictionaries(st.sampled_from(WORDS.split()), JSON), st.sampled_from([None, Gemini.keywords]))
def test_any_schema_gives_a_valid_object_schema_and_is_left_as_it_was(schema, keywords):
    before = copy.deepcopy(schema)
    adapted = adapt(schema, keywords)
    jsonschema_rs.meta.validate(adapted)
    assert (adapted["type"], schema) == ("object", before)


def test_a_hubs_calls_are_answered_in_order_and_failures_are_results(provider, open_hub, toolbox, scripted):
    crashing = scripted("stdio")
    crashing.on("tools/call", lambda request: request.cut())
    hub = open_hub({"demo": demo, "crash": crashing.target, "gone": Stdio("no-such-command")}, deny=["wait"])
    box = toolbox(hub, provider)
    assert "demo__wait" not in json.dumps(check(provider, 1, box.definitions()))
    failures = {"demo__add": "Invalid", "demo__wait": "not allowed", "crash__echo": "may have run"}
    failures |= {"gone__x": "not found", "nope": "no tool"}
    calls = [("demo__add", {"a": 2, "b": 3}), *((name, {}) for name in failures)]
    first, *rest = results(provider, box.run(reply(provider, *calls)))
    assert first == ("c0", "5", False)
    for n, ((id, said, is_error), cause) in enumerate(zip(rest, failures.values(), strict=True), 1):
        assert (id, is_error) == (f"c{n}", True) and cause in said
    assert box.run(reply(provider)) == []


def test_calls_run_side_by_side(connect, toolbox, scripted):
    script, everyone = scripted("json"), threading.Barrier(3)
    script.on("tools/call", lambda request: (everyone.wait(10), text(request.params["arguments"]["n"]))[1])
    messages = toolbox(connect(script), "anthropic").run(reply("anthropic", *(("echo", {"n": n}) for n in "abc")))
    assert [said for _, said, _ in results("anthropic", messages)] == ["a", "b", "c"]


def test_a_blocking_callers_handlers_run_in_its_own_thread():
    threads = set()
    with Client(demo) as client:
        calls = reply("anthropic", *[("wait", {"seconds": 0.01})] * 2)
        Toolbox(client, "anthropic").run(calls, on_progress=lambda _: threads.add(threading.current_thread()))
    assert threads == {threading.current_thread()}


def test_arguments_that_are_not_a_json_object_are_not_sent(wired):
    script, client = wired
    calls = [("echo", arguments) for arguments in ('{"a": ', "[1]", '{"a": NaN}', "")]
    answered = results("openai-chat", Toolbox(client, "openai-chat").run(reply("openai-chat", *calls)))
    assert [is_error for *_, is_error in answered] == [True, True, True, False]
    assert [each.params["arguments"] for each in script.seen("tools/call")] == [{}]


def test_respelled_names_go_back_to_the_real_ones(wired):
    script, client = wired
    script.tools = [tool("odata.query", inputSchema=AWKWARD["odata"])]
    [defined] = Toolbox(client, "anthropic").definitions()
    [argument] = defined["input_schema"]["required"]
    assert re.fullmatch(r"filter_\w+", argument)
    Toolbox(client, "anthropic").run(reply("anthropic", (defined["name"], {argument: "x", "top": 1})))
    sent = script.seen("tools/call")[0].params
    assert (sent["name"], sent["arguments"]) == ("odata.query", {"$filter": "x", "top": 1})


def test_images_go_where_they_are_taken(provider, wired):
    script, client = wired
    script.on("tools/call", {"content": [{"type": "text", "text": "See:"}, IMAGE]})
    messages = check(provider, 2, Toolbox(client, provider).run(reply(provider, ("echo", {}))))
    assert (IMAGE["data"] in json.dumps(messages)) == (provider != "openai-chat")
    if provider == "gemini":
        assert type_of(provider, 2)(**messages[0]).parts[0].function_response.parts[0].inline_data.data == PIXELS
    [(_, said, _)] = results(provider, Toolbox(client, provider, images=False).run(reply(provider, ("echo", {}))))
    assert said.startswith("See:")


@pytest.mark.parametrize(
    ("result", "said"),
    [
        ({"content": [{"type": "text", "text": " "}]}, "no output"),
        ({"structuredContent": {"a": 1}}, '{"a":1}'),
        ({"content": [IMAGE], "isError": True}, "image/png was left out"),
        ({"content": [IMAGE | {"mimeType": "image/svg+xml", "data": "PHN2Zy8+"}]}, "svg+xml was left out"),
        ({"content": [IMAGE | {"data": "PHN2Zy8+"}]}, "damaged"),
        ({"content": [IMAGE | {"data": "?"}]}, "damaged"),
        ({"content": [image(PIXELS[:12])]}, "damaged"),
        ({"content": [image(png(1280, 9000))]}, "1280x9000 pixels, and a side may have 8000"),
        ({"content": [image(png(8001, 1))]}, "8001x1 pixels"),
        ({"content": [IMAGE | {"annotations": {"audience": ["user"]}}]}, "for the user alone"),
        ({"content": [IMAGE | {"data": "AAAA" * 1_400_000}]}, "too large"),
        ({"content": [{"type": "hologram"}]}, "hologram was left out"),
        ({"content": [{"type": "resource_link", "uri": "a://b", "name": "b"}]}, "a://b"),
        ({"content": [{"type": "resource", "resource": {"uri": "a://b", "text": "Body"}}]}, "Body"),
    ],
)
def test_what_a_provider_would_refuse_becomes_text(wired, result, said):
    script, client = wired
    script.on("tools/call", result)
    [message] = check("anthropic", 2, Toolbox(client, "anthropic").run(reply("anthropic", ("echo", {}))))
    assert said in " ".join(part["text"] for part in message["content"][0]["content"])


def test_run_takes_a_response_its_message_or_its_calls(provider, wired):
    box, response = Toolbox(wired[1], provider), reply(provider, ("echo", {}))
    parts = {
        "openai-chat": lambda: [response.choices[0].message, response.choices[0].message.tool_calls],
        "openai-responses": lambda: [response.output],
        "anthropic": lambda: [response.content],
        "gemini": lambda: [response.candidates[0].content, response.function_calls],
    }[provider]()
    for form in (response.model_dump(mode="json"), *parts):
        assert results(provider, box.run(form)) == [("c0", "ok", False)]
    for wrong in ("text", 7, *(reply(other, ("echo", {})) for other in TYPES if other != provider)):
        with pytest.raises(ConfigError, match="run\\(\\) takes"):
            box.run(wrong)


def test_a_blocking_toolbox_refuses_an_async_source():
    with pytest.raises(ConfigError, match="use AsyncToolbox"):
        Toolbox(AsyncHub({}), "anthropic")


def test_an_image_is_labelled_as_what_it_is(wired):
    script, client = wired
    script.on("tools/call", {"content": [IMAGE | {"mimeType": "image/jpg"}]})
    [message] = Toolbox(client, "anthropic").run(reply("anthropic", ("echo", {})))
    assert message["content"][0]["content"][0]["source"]["media_type"] == "image/png"


def test_a_keyword_with_a_value_of_the_wrong_kind_is_dropped():
    slips = {"minimum": "1", "maxLength": -1, "multipleOf": 0, "title": 5, "examples": "x", "uniqueItems": "true"}
    slips |= {"$comment": 1, "dependencies": 1, "additionalItems": {"$ref": "#"}}
    assert adapt({"properties": {"a": slips | {"maximum": 2}}})["properties"] == {"a": {"maximum": 2}}


def test_what_older_dialects_spell_differently_keeps_its_meaning():
    properties = {"a": {"type": "STRING", "nullable": True, "required": True}}
    assert adapt({"properties": properties, "dependencies": {"a": ["b"]}}) == {
        "type": "object",
        "properties": {"a": {"type": ["string", "null"]}},
        "required": ["a"],
        "dependentRequired": {"a": ["b"]},
    }


def test_a_branch_that_needs_nothing_more_hides_no_others_needs():
    branches = [
        {"properties": {"do": {"enum": ["list"]}}, "required": ["do"]},
        {"properties": {"do": {"enum": ["get"]}, "id": NUMBER}, "required": ["do", "id"]},
    ]
    assert adapt({"oneOf": branches})["description"] == 'Give do="list", or do="get" and id.'


@pytest.mark.parametrize("provider", ["openai-chat", "openai-responses"])
def test_openai_gets_patterns_in_words(provider, wired):
    script, client = wired
    properties = {"a": {"pattern": r"\p{L}"}, "b": {"patternProperties": {r"\p{L}": {}}, "additionalProperties": False}}
    script.tools = [tool("t", inputSchema={"properties": properties})]
    [defined] = Toolbox(client, provider).definitions()
    a, b = defined.get("function", defined)["parameters"]["properties"].values()
    assert (a, list(b)) == ({"description": r'(pattern: "\\p{L}")'}, ["description"])


def test_definitions_follow_the_server_and_belong_to_the_caller(wired):
    script, client = wired
    box = Toolbox(client, "anthropic")
    for kind in (STRING, STRING, STRING, NUMBER):
        script.tools = [tool("t", inputSchema={"properties": {"a": kind}})]
        assert box.definitions()[0]["input_schema"]["properties"].pop("a") == kind


def test_a_call_asks_no_other_server_for_its_list(open_hub, toolbox, scripted):
    other, odata = scripted("json"), scripted("json")
    odata.tools = [tool("q", inputSchema=AWKWARD["odata"])]
    hub = open_hub({"s": odata.target, "other": other.target})
    [argument] = toolbox(hub, "anthropic").definitions()[0]["input_schema"]["required"]
    before = len(other.requests)
    answered = toolbox(hub, "anthropic").run(reply("anthropic", ("s__q", {argument: "x"}), ("s__nope", {})))
    assert [is_error for *_, is_error in results("anthropic", answered)] == [False, True]
    assert (odata.seen("tools/call")[0].params["arguments"], len(other.requests)) == ({"$filter": "x"}, before)


def parts_of(wired, result, **options):
    script, client = wired
    script.on("tools/call", result)
    [message] = check("anthropic", 2, Toolbox(client, "anthropic", **options).run(reply("anthropic", ("echo", {}))))
    return [part.get("text", "image") for part in message["content"][0]["content"]]


def texts(*values):
    return {"content": [{"type": "text", "text": each} for each in values]}


def test_an_image_within_the_limits_is_sent(wired):
    assert parts_of(wired, {"content": [image(png(1, 8000))]}) == ["image"]
    assert "a side may have 2000" in parts_of(wired, {"content": [image(png(1, 2001))]}, max_image_side=2000)[0]
    assert parts_of(wired, {"content": [IMAGE] * 101}) == ["image"] * 20 + [
        "[Only the first 20 of 101 images are shown.]"
    ]
    wired[0].on("tools/call", {"content": [image(png(1, 9000))]})
    [message] = Toolbox(wired[1], "openai-responses").run(reply("openai-responses", ("echo", {})))
    assert message["output"][0]["type"] == "input_image"


def test_long_output_is_cut_and_the_model_is_told(provider, wired):
    script, client = wired
    script.on("tools/call", text("é" * 4_200_000))
    [(_, said, is_error)] = results(provider, messages := Toolbox(client, provider).run(reply(provider, ("echo", {}))))
    assert (said.count("é"), is_error) == (100_000, False)
    assert "the first 100,000 of 4,200,000 characters" in json.dumps(messages)


def test_the_limit_is_for_the_whole_of_a_result(wired):
    assert parts_of(wired, texts("abc", "def"), max_output=7) == ["abc", "def"]
    *kept, note = parts_of(wired, {"content": [*texts("abc", "def", "ghi")["content"], IMAGE]}, max_output=6)
    assert kept == ["abc", "de", "image"] and "6 of 11" in note
    assert parts_of(wired, text("Done.") | {"structuredContent": {"a": "x" * 99}}, max_output=9)[:2] == ["Done.", '{"a']
    assert len(parts_of(wired, text("   x"), max_output=2)) == 1  # a blank block would be refused
    assert len(parts_of(wired, lambda request: request.error(-32000, "x" * 300), max_output=20)[0]) == 20
    assert parts_of(wired, text("x" * 200_000), max_output=float("inf")) == ["x" * 200_000]


@pytest.mark.parametrize(
    ("said", "data", "is_added"),
    [
        (["Found 2 rows."], {"rows": [1, 2]}, True),
        (["2"], {"count": 2, "rows": [1, 2]}, True),
        (['{"a": 1}'], {"a": 1, "b": 2}, True),
        (['{\n  "b": 2,\n  "a": "\\u00e9"\n}'], {"a": "é", "b": 2}, False),
        (["Here:", '{"a": 1, "b": 2}'], {"a": 1, "b": 2}, False),
        (["5"], {"result": 5}, False),
        (["A file's text."], {"content": "A file's text."}, False),
        (['{"a": 1}', '{"a": 2}'], {"result": [{"a": 1}, {"a": 2}]}, False),
        (["1", "x"], {"result": ["1", "x"]}, False),
    ],
)
def test_structured_data_is_sent_unless_the_text_is_that_data(wired, said, data, is_added):
    parts = parts_of(wired, texts(*said) | {"structuredContent": data})
    assert parts[: len(said)] == said
    assert list(map(json.loads, parts[len(said) :])) == [data] * is_added


def test_structured_data_that_repeats_an_image_is_not_sent_as_text(wired):
    assert parts_of(wired, {"content": [IMAGE], "structuredContent": {"content": [IMAGE]}}) == ["image"]


def forms_of(provider, *calls):
    """A response, its message and its list, as dicts."""
    whole = reply(provider, *calls).model_dump(mode="json", exclude_none=True)
    if provider == "openai-chat":
        return [whole, message := whole["choices"][0]["message"], message.get("tool_calls", [])]
    if provider == "openai-responses":
        return [whole, whole["output"]]
    if provider == "anthropic":
        return [whole, {"role": "assistant", "content": whole["content"]}, whole["content"]]
    content = whole["candidates"][0]["content"]
    return [whole, content, content["parts"], [part["function_call"] for part in content["parts"][1:]]]


def test_calls_in_another_form_are_never_taken_for_the_end(provider, wired):
    script, client = wired
    others = [form for other in TYPES if other != provider for form in forms_of(other, ("echo", {"a": 1}))]
    others += [
        {"type": "ai", "content": "", "tool_calls": [{"type": "tool_call", "id": "1", "name": "echo", "args": {}}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "1", "name": "echo", "input": {}}}]},
        {"role": "assistant", "content": None, "function_call": {"name": "echo", "arguments": "{}"}},
        [forms_of(provider, ("echo", {}))[0]],
    ]
    for form in others:
        with pytest.raises(ConfigError, match=r"run\(\) takes"):
            Toolbox(client, provider).run(form)
    assert script.seen("tools/call") == []
    for form in forms_of(provider):
        assert Toolbox(client, provider).run(form) == []


def test_a_providers_own_tools_are_not_calls_for_the_toolbox(wired):
    searched = {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "x"}}
    assert Toolbox(wired[1], "anthropic").run({"role": "assistant", "content": [searched]}) == []


@pytest.mark.parametrize(("provider", "most"), [("openai-chat", 128), ("gemini", 512)])
def test_too_many_tools_is_an_error_that_points_to_search(wired, provider, most):
    script, client = wired
    script.tools = [tool(f"t{n}") for n in range(most + 1)]
    with pytest.raises(ConfigError, match=f"{most + 1} tools.*takes {most}.*search=True"):
        Toolbox(client, provider).definitions()
    for options in ({"deny": ["t0"]}, {"search": True}, {"max_tools": 1000}):
        assert check(provider, 1, Toolbox(client, provider, **options).definitions())


def test_json_text_is_read_where_the_schema_allows_no_string(wired):
    script, client = wired
    closed = {"type": "object", "properties": {"tags": {"type": "array"}}, "additionalProperties": False}
    properties = {"a": {"$ref": "#/$defs/a"}, "b": {"allOf": [{"type": "array"}]}, "n": NUMBER, "bad": closed}
    properties |= {"text": STRING, "either": {"type": ["string", "object"]}, "any": {}, "nan": NUMBER}
    script.tools = [tool("t", inputSchema={"properties": properties, "$defs": {"a": closed}})]
    kept = {"text": "[1]", "either": "{}", "any": "[]", "bad": "{", "nan": "NaN", "other": "[]"}
    written = {"a": json.dumps({"tags": "[1]", "extra": 1}), "b": "[2]", "n": "3"}
    Toolbox(client, "anthropic").run(reply("anthropic", ("t", kept | written)))
    assert script.seen("tools/call")[0].params["arguments"] == kept | {"a": {"tags": [1], "extra": 1}, "b": [2], "n": 3}


@given(JSON, JSON)
def test_no_schema_makes_reading_arguments_fail(schema, value):
    for written in (value, json.dumps(value)):
        assert list(coerced({"a": written}, {"properties": {"a": schema}})) == ["a"]
