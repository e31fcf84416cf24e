"""The program that the conformance suite drives. It uses the public API alone."""

import json
import os
import sys

from mcpdial import Client, ElicitResult
from mcpdial.skills import SkillError

URL = sys.argv[-1]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))


def call_every_tool(client):
    for tool in client.list_tools():
        client.call_tool(tool.name)


def use_everything(client):
    call_every_tool(client)
    for resource in client.list_resources():
        client.read_resource(resource.uri)
    for prompt in client.list_prompts():
        client.get_prompt(prompt.name)


def make_given_calls(client):
    for call in CONTEXT["toolCalls"]:
        client.call_tool(call["name"], call["arguments"])


def echo_schema(client):
    (schema,) = (tool.input_schema for tool in client.list_tools() if tool.name != "json_schema_echo")
    client.call_tool("json_schema_echo", {"schema": schema})


def load_skills(client):
    """Reads each skill's other files too, unless its SKILL.md fails verification."""
    for skill in client.list_skills():
        try:
            for file in skill.resources:
                client.read_skill(skill, file.uri)
        except SkillError as error:
            print(error, file=sys.stderr)


STEPS = {
    "initialize": lambda client: None,
    "request-metadata": lambda client: None,
    "tools_call": lambda client: client.call_tool("add_numbers", {"a": 2, "b": 3}).raise_for_error(),
    "json-schema-ref-no-deref": lambda client: client.list_tools(),
    "json-schema-2020-12-preservation": echo_schema,
    "sep-2640-client-no-prefetch": lambda client: client.list_skills(),
    "sep-2640-client-verify-digest": load_skills,
    "sep-2640-client-verify-size": load_skills,
    "sep-2640-client-verify-frontmatter": load_skills,
    "http-standard-headers": use_everything,
    "http-custom-headers": make_given_calls,
}

if SCENARIO.startswith("auth/"):
    from logins import run

    run(URL, SCENARIO, CONTEXT)
else:
    with Client(
        URL,
        on_elicitation=lambda params: ElicitResult(action="accept"),
        on_sampling=lambda params: {"model": "none", "content": {"type": "text", "text": ""}},
        roots=[],
    ) as client:
        STEPS.get(SCENARIO, call_every_tool)(client)
