"""Runs each example against the demo server. Its scripted model calls one tool twice, the second time wrongly."""

import asyncio
import json
import socket
import sys
from pathlib import Path
from runpy import run_path

import pytest

import tests.frameworks  # noqa: F401  switches tracing off

TOOL, CALLS = "demo__add", {"good": {"a": 19, "b": 23}, "bad": {"a": "x"}}


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    attempts = []

    def refuse(*args, **kwargs):
        attempts.append(args)
        raise OSError("The examples must not use the network.")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    yield
    assert attempts == []


@pytest.fixture
def config(tmp_path):
    demo = {"command": sys.executable, "args": ["-c", "from mcpdial.testing.demo import demo; demo.run_stdio()"]}
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"demo": demo}}))
    return path


def example(name):
    return run_path(str(Path(__file__).with_name(f"{name}.py")))["ask"]


def check(answer):
    """Each model's answer is the results that it was sent, a line each."""
    good, bad = answer.splitlines()
    assert good == "42"
    assert "Invalid arguments" in bad


def test_agent_loop(config):
    import httpx2
    from anthropic import Anthropic

    def model(request):
        sent = json.loads(request.content)
        assert TOOL in [each["name"] for each in sent["tools"]]
        if len(sent["messages"]) == 1:
            content = [{"type": "tool_use", "id": id, "name": TOOL, "input": given} for id, given in CALLS.items()]
        else:
            results = [each["content"][0]["text"] for each in sent["messages"][-1]["content"]]
            content = [{"type": "text", "text": "\n".join(results)}]
        return httpx2.Response(200, json={"type": "message", "role": "assistant", "content": content})

    with Anthropic(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(model))) as claude:
        check(example("agent_loop")(config, claude, "scripted", "19 + 23?"))


def test_langchain(config):
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    class Model(BaseChatModel):
        _llm_type = "scripted"

        def bind_tools(self, tools, **options):
            assert set(next(each for each in tools if each.name == TOOL).args) == {"a", "b"}
            return self

        def _generate(self, messages, *args, **options):
            results = [each.text for each in messages if each.type == "tool"]
            calls = [] if results else [{"id": id, "name": TOOL, "args": given} for id, given in CALLS.items()]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("\n".join(results), tool_calls=calls))])

    check(example("with_langchain")(config, Model(), "19 + 23?"))


def test_pydantic_ai(config):
    from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def model(messages, info):
        assert TOOL in [each.name for each in info.function_tools]
        if len(messages) == 1:
            return ModelResponse([ToolCallPart(TOOL, given, id) for id, given in CALLS.items()])
        return ModelResponse([TextPart("\n".join(str(part.content) for part in messages[-1].parts))])

    check(asyncio.run(example("with_pydantic_ai")(config, FunctionModel(model), "19 + 23?")))


def test_openai_agents(config):
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def answer(call):
        return [assistant_message("\n".join(each["output"][0]["text"] for each in call.input if "output" in each))]

    calls = [function_call(TOOL, given, call_id=id) for id, given in CALLS.items()]
    model = ScriptedModel([calls, ModelStep.respond(answer)])
    check(asyncio.run(example("with_openai_agents")(config, model, "19 + 23?")))
