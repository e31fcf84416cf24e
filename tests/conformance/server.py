"""What the official suite's server scenarios ask for, on the public API alone: `python server.py PORT`."""

import asyncio
import base64
import io
import sys
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from mcpdial import EmbeddedResource, ResourceContents
from mcpdial.server import Context, RpcError, Server, ToolFailure, audio, image

server = Server("mcpdial-conformance", "1.0")
PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


def embedded(uri, text, mime_type="text/plain"):
    return EmbeddedResource(resource=ResourceContents(uri=uri, text=text, mime_type=mime_type))


# Results.


@server.tool
def test_simple_text() -> str:
    """Give some text."""
    return "This is a simple text response for testing."


@server.tool
def test_image_content():
    """Give a picture."""
    return image(PIXEL, "image/png")


@server.tool
def test_audio_content():
    """Give a moment of silence."""
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return audio(file.getvalue(), "audio/wav")


@server.tool
def test_embedded_resource():
    """Give a resource."""
    return embedded("test://embedded-resource", "This is an embedded resource content.")


@server.tool
def test_multiple_content_types():
    """Give text, a picture and a resource."""
    data = embedded("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")
    return ["Multiple content types test:", image(PIXEL, "image/png"), data]


@server.tool
def test_error_handling():
    """Fail."""
    raise ToolFailure("This tool intentionally returns an error for testing")


# Definitions.

TEXT = {"type": "string"}
CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": TEXT, "city": TEXT}}},
    "properties": {
        "name": TEXT,
        "address": {"$ref": "#/$defs/address"},
        "contactMethod": TEXT | {"enum": ["phone", "email"]},
        "phone": TEXT,
        "email": TEXT,
    },
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


@server.tool(inputSchema=CONTACT)
def json_schema_2020_12_tool(**contact):
    """Give a contact back."""
    return contact


@server.tool(inputSchema={"type": "object", "properties": {"region": TEXT | {"x-mcp-header": "Region"}}})
def test_custom_headers(region: str = "") -> str:
    """Name a region, which a header mirrors."""
    return f"Region: {region}"


# Notifications.


@server.tool(name="test_logging_tool")
@server.tool
async def test_tool_with_logging(context: Context) -> str:
    """Log three lines."""
    for line in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        context.log("info", line)
        await asyncio.sleep(0.05)
    return "Logged."


@server.tool
async def test_tool_with_progress(context: Context) -> str:
    """Report three steps."""
    for done in (0, 50, 100):
        context.progress(done, 100)
        await asyncio.sleep(0.05)
    return "Reported."


@server.tool
async def test_reconnection(context: Context) -> str:
    """Answer on another connection."""
    context.disconnect()
    await asyncio.sleep(0.1)
    return "Reconnected."


@server.tool
def test_trigger_tool_change():
    """Take a tool away, and offer it again."""
    server.remove(test_simple_text)
    server.tool(test_simple_text)


@server.tool
def test_trigger_prompt_change():
    """Take a prompt away, and offer it again."""
    server.remove(test_simple_prompt)
    server.prompt(test_simple_prompt)


# Questions.


@dataclass
class Account:
    username: str
    email: str


@dataclass
class Profile:
    name: str = "John Doe"
    age: int = 30
    score: float = 95.5
    status: Literal["active", "inactive", "pending"] = "active"
    verified: bool = True


@dataclass
class Person:
    name: str


@dataclass
class Sure:
    ok: bool


@server.tool(name="test_missing_capability")
@server.tool
async def test_sampling(context: Context, prompt: str = "Hello") -> str:
    """Ask the client's model."""
    return f"LLM response: {(await context.sample(prompt, 100)).content}"


@server.tool
async def test_elicitation(message: str, context: Context) -> str:
    """Ask for an account."""
    return f"User response: {await context.elicit(message, into=Account)}"


@server.tool
async def test_elicitation_sep1034_defaults(context: Context) -> str:
    """Ask with a default in each field."""
    return f"Elicitation completed: {await context.elicit('Is this you?', into=Profile)}"


@server.tool
async def test_elicitation_sep1330_enums(context: Context) -> str:
    """Ask with each kind of choice."""
    untitled = TEXT | {"enum": ["option1", "option2", "option3"]}
    titled = [{"const": f"value{number}", "title": f"Choice {number}"} for number in (1, 2, 3)]
    form = {
        "untitledSingle": untitled,
        "titledSingle": TEXT | {"oneOf": titled},
        "legacyEnum": TEXT | {"enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
        "untitledMulti": {"type": "array", "items": untitled},
        "titledMulti": {"type": "array", "items": {"anyOf": titled}},
    }
    return f"Elicitation completed: {await context.elicit('Choose.', form)}"


@server.tool(name="test_streaming_elicitation")
@server.tool
async def test_input_required_result_elicitation(context: Context) -> str:
    """Greet the user."""
    person = await context.elicit("What is your name?", into=Person, key="user_name")
    return f"Hello, {person.name if person else 'stranger'}!"


@server.tool
async def test_input_required_result_sampling(context: Context) -> str:
    """Ask the client's model for a capital."""
    return str((await context.sample("What is the capital of France?", 100, key="capital_question")).content)


@server.tool
async def test_input_required_result_list_roots(context: Context) -> str:
    """Name the client's roots."""
    return f"Roots: {[root.uri for root in await context.roots(key='client_roots')]}"


@server.tool(name="test_input_required_result_tampered_state")
@server.tool
async def test_input_required_result_request_state(context: Context) -> str:
    """Ask for a yes."""
    return f"state-ok: {await context.elicit('Please confirm', into=Sure, key='confirm')}"


@server.tool
async def test_input_required_result_multiple_inputs(context: Context) -> str:
    """Ask three things at once."""
    answers = await asyncio.gather(
        context.elicit("What is your name?", into=Person, key="user_name"),
        context.sample("Generate a greeting", 50, key="greeting"),
        context.roots(key="client_roots"),
    )
    return str(answers)


@server.tool
async def test_input_required_result_multi_round(context: Context) -> str:
    """Ask one thing after another."""
    person = await context.elicit("Step 1: What is your name?", into=Person, key="step1")
    color = await context.elicit("Step 2: What is your favorite color?", {"color": TEXT}, key="step2")
    return f"{person} likes {color.content}"


@server.tool
async def test_input_required_result_capabilities(context: Context) -> str:
    """Ask the user if the client can, and otherwise its model."""
    if "elicitation" in context.client_capabilities:
        return str(await context.elicit("What is your name?", into=Person))
    return str(await context.sample("Make up a name."))


# Tasks.


@server.tool
def greet(name: str) -> str:
    """Greet someone at once."""
    return f"Hello, {name}!"


@server.tool(task=True)
async def slow_compute(seconds: float, label: str = "") -> str:
    """Take some time."""
    await asyncio.sleep(seconds)
    return f"Computed {label}."


@server.tool(task="required")
async def failing_job():
    """Fail after a while."""
    await asyncio.sleep(1)
    raise ToolFailure("The job has failed.")


@server.tool(task=True)
def protocol_error_job():
    """End with a JSON-RPC error."""
    raise RpcError(-32603, "The job has broken down.")


@server.tool(task=True)
async def confirm_delete(filename: str, context: Context) -> str:
    """Ask before deleting."""
    answer = await context.elicit(f"Delete {filename}?", {"confirm": {"type": "boolean"}})
    return "Deleted." if answer.content and answer.content["confirm"] else "Kept."


@server.tool(task=True)
async def multi_input(context: Context) -> str:
    """Ask two things at once."""
    return str(await asyncio.gather(context.elicit("Who?", into=Person), context.elicit("Who else?", into=Person)))


@server.tool(task="manual")
async def test_tool_with_task(context: Context) -> str:
    """Ask first, and then go on as a task."""
    person = await context.elicit("What is your name?", into=Person, key="user_name")
    await context.start_task()
    return f"Hello, {person.name if person else 'stranger'}!"


# Resources.


@server.resource("test://watched-resource", name="watched")
@server.resource("test://static-text")
def static_text() -> str:
    """Some text."""
    return "This is the content of the static text resource."


@server.resource("test://static-binary", mimeType="image/png")
def static_binary() -> bytes:
    """A picture."""
    return PIXEL


@server.resource("test://template/{id}/data")
def data(id: str):
    """The data for an id."""
    return {"id": id, "templateTest": True, "data": f"Data for ID: {id}"}


server.skills(Path(__file__).with_name("skills"))


# Prompts.


@server.prompt
def test_simple_prompt():
    """One line."""
    return "This is a simple prompt for testing."


@server.prompt(complete={"arg1": ["paris", "park", "party"]})
def test_prompt_with_arguments(arg1: str, arg2: str):
    """A line with two arguments."""
    return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"


@server.prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    """A resource and a line."""
    resource = embedded(resourceUri, "Embedded resource content for testing.")
    return [resource, "Please process the embedded resource above."]


@server.prompt
def test_prompt_with_image():
    """A picture and a line."""
    return [image(PIXEL, "image/png"), "Please analyze the image above."]


@server.prompt
async def test_input_required_result_prompt(context: Context):
    """A line that the user completes."""
    answer = await context.elicit("What context should the prompt use?", {"context": TEXT}, key="user_context")
    return f"Use this: {answer.content}"


if __name__ == "__main__":
    server.run(port=int(sys.argv[1]) if sys.argv[1:] else None)
