"""The client against the specification's own schemas and examples."""

import json
from functools import cache
from pathlib import Path

import jsonschema_rs
import pytest

import mcpdial
from mcpdial import RequestTimeoutError, types
from mcpdial._wire.versions import SUPPORTED
from mcpdial.testing import Context, Server
from tests.support import STATELESS, eventually

SHARED = Path(__file__).parents[3] / "shared"


def shared(path):
    """A file or folder of other people's data, which is not part of the project."""
    if not (SHARED / path).exists():
        pytest.skip(f"../shared/{path} is absent")
    return SHARED / path


@cache
def checker(version):
    schema = json.loads(shared(f"spec/{version}/schema.json").read_text())
    section = "$defs" if "$defs" in schema else "definitions"

    @cache
    def validator(name):
        return jsonschema_rs.validator_for(schema | {"$ref": f"#/{section}/{name}"}, offline=True)

    return lambda name, value: validator(name).validate(value)


@pytest.mark.parametrize("revision", SUPPORTED)
def test_every_message_fits_its_revisions_schema(connect, serve, revision):
    check, server, received = checker(revision), Server(versions=[revision], page_size=1), []
    has_elicitation = revision >= "2025-06-18"

    @server.tool
    async def ask(context: Context) -> dict[str, int]:
        context.progress(1, 2)
        context.log("info", "asking")
        if has_elicitation:
            await context.elicit("Who?", {"name": {"type": "string", "default": "x"}})
        await context.sample("Hello")
        return {"roots": len(await context.roots())}

    server.tool(lambda: eventually(lambda: received[-1] is None), name="slow")
    server.prompt(lambda topic: topic, name="about")
    server.resource("x://a", name="a")(lambda: "a")
    server.resource("x://b/{n}", name="b")(lambda n: b"b")
    client = connect(
        serve(server),
        protocol_version=revision,
        log_level="info",
        on_elicitation=(lambda params: mcpdial.ElicitResult(action="accept")) if has_elicitation else None,
        on_sampling=lambda params: {"model": "m", "content": {"type": "text", "text": "Hi"}},
        roots=["/notes"],
        on_message=lambda each: each.direction == "received" and received.append(each.message),
    )
    results = {"CallToolResult": client.call_tool("ask"), "GetPromptResult": client.get_prompt("about", {"topic": "t"})}
    results["ReadResourceResult"] = client.read_resource("x://b/1")
    results["CompleteResult"] = client.complete("about", "topic", "t", context={"a": "b"})
    client.complete("x://b/{n}", "n"), client.discover()
    client.list_tools(), client.list_prompts(), client.list_resources(), client.list_resource_templates()
    with client.listen(tools=True, resources=["x://a"]), pytest.raises(RequestTimeoutError):
        client.call_tool("slow", timeout=0.2)
    if revision != STATELESS:
        client.ping(), client.send_progress("t", 1, 2, "half"), client.send_roots_list_changed()
    client.close()

    assert results["CallToolResult"].structured_content == {"roots": 1}
    assert len({message.get("method") for message in server.received}) >= 10
    for side, messages in (("Client", server.received), ("Server", received)):
        for message in messages:
            check("JSONRPCMessage", message)
            if "method" in message:
                check(side + ("Request" if "id" in message else "Notification"), message)
            else:
                check(side + "Result", message["result"])
    for name, result in results.items():
        check(name, result.to_dict())
    received.append(None)


LISTS = {
    "ListToolsResult": ("tools", types.Tool),
    "ListPromptsResult": ("prompts", types.Prompt),
    "ListResourcesResult": ("resources", types.Resource),
    "ListResourceTemplatesResult": ("resourceTemplates", types.ResourceTemplate),
    "ListRootsResult": ("roots", types.Root),
}
RENAMED = {"TextResourceContents": "ResourceContents", "BlobResourceContents": "ResourceContents"}
UNTYPED_RESULTS = {"InputRequiredResult", "SubscriptionsListenResult"}


def touch(value):
    """Read every field, all the way down."""
    if isinstance(value, types.Value):
        assert not isinstance(value, types.UnknownContent)
        value = [getattr(value, name) for name in value._fields]
    for each in value if isinstance(value, list) else ():
        touch(each)


def test_every_example_decodes_and_comes_back_whole():
    results = 0
    for path in shared(f"spec/{STATELESS}/examples").glob("*/*.json"):
        name, example = path.parent.name, json.loads(path.read_text())
        if name.endswith("ResultResponse"):
            name, example = name.removesuffix("Response"), example["result"]
        kind = types.Result if name in UNTYPED_RESULTS else getattr(types, RENAMED.get(name, name), None)
        pairs = [(kind, example)] if isinstance(kind, type) else []
        if name in LISTS:
            pairs = [(types.Result, example), *((LISTS[name][1], item) for item in example[LISTS[name][0]])]
        assert pairs or not name.endswith("Result"), path
        results += name.endswith("Result")
        for kind, wire in pairs:
            value = kind.from_dict(json.loads(json.dumps(wire)))
            touch(value)
            assert value.to_dict() == wire, path
    assert results > 30
