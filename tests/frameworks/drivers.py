"""Runs an agent of each framework with a scripted model, on the adapter or on the framework's own MCP support.

A script is a list of turns, and a turn is a list of calls, each a tool's name and its arguments.
"""

import asyncio
import json
import warnings
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import agents
import agents.mcp
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from fastmcp.client.transports import StdioTransport
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer

from mcpdial.adapters.langchain import McpMiddleware
from mcpdial.adapters.openai_agents import McpServer
from mcpdial.adapters.pydantic_ai import McpToolset

with warnings.catch_warnings(action="ignore"):  # that it is in beta
    from langchain.mcp import MCPAdapter

agents.set_tracing_disabled(True)


class Result(NamedTuple):
    """A call's result as the model got it: texts, and pairs of a MIME type and Base64."""

    parts: list
    failed: bool
    native: Any

    @property
    def text(self):
        return "\n".join(part for part in self.parts if isinstance(part, str))


@dataclass
class Run:
    """A script, and what its model was sent."""

    turns: tuple
    tools: list = field(default_factory=list)
    """At each turn, the framework's definitions by name."""
    instructions: str | None = None
    results: list = field(default_factory=list)

    @property
    def answer(self):
        """The model's last word is the last result that it got."""
        return self.results[-1].text if self.results else "Done."

    def turn(self, tools, instructions, results):
        """The calls to make now, each with an id."""
        number = len(self.tools)
        self.tools.append({tool.name: tool for tool in tools})
        self.instructions, self.results = instructions, results
        calls = self.turns[number] if number < len(self.turns) else []
        return [(f"call-{number}-{index}", *call) for index, call in enumerate(calls)]


class ChatModel(BaseChatModel):
    run: Any
    tools: Any = ()
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return ChatModel(run=self.run, tools=tools)

    def _generate(self, messages, *args, **options):
        system = next((each.text for each in messages if each.type == "system"), None)
        results = [LangChain.result(each) for each in messages if each.type == "tool"]
        calls = [
            {"id": id, "name": name, "args": given} for id, name, given in self.run.turn(self.tools, system, results)
        ]
        return ChatResult(
            generations=[ChatGeneration(message=AIMessage("" if calls else self.run.answer, tool_calls=calls))]
        )


class LangChain:
    adapter = McpMiddleware

    @asynccontextmanager
    async def built_in(self, command, args, env):
        async with MCPAdapter(StdioTransport(command, args, env, keep_alive=False)) as adapter:
            yield await adapter.list_tools()

    def agent(self, tools, run, middleware=(), **options):
        if isinstance(tools, McpMiddleware):
            tools, middleware = [], [*middleware, tools]
        return create_agent(ChatModel(run=run), tools, middleware=middleware, **options)

    async def run(self, tools, *turns, **options):
        await self.agent(tools, run := Run(turns), **options).ainvoke({"messages": "Go."})
        return run

    def run_blocking(self, tools, *turns, **options):
        self.agent(tools, run := Run(turns), **options).invoke({"messages": "Go."})
        return run

    @staticmethod
    def result(message):
        parts = [
            block["text"] if "text" in block else (block.get("mime_type"), block.get("base64") or block["url"])
            for block in message.content_blocks
        ]
        return Result(parts, message.status == "error", message)

    def schema(self, tool):
        return tool.args_schema

    def fit_to_provider(self, tool):
        """What a real model does with a definition, and a scripted one does not."""
        convert_to_openai_tool(tool)

    def is_read_only(self, tool):
        return tool.metadata["mcp"]["tool"]["annotations"]["read_only_hint"]


class PydanticAI:
    adapter = McpToolset

    def built_in(self, command, args, env):
        transport = StdioTransport(command, args, env, keep_alive=False)
        return MCPToolset(transport, id="mcp", tool_error_behavior="failed", include_instructions=True)

    def model(self, run):
        async def answer(messages, info):
            parts = [part for message in messages for part in message.parts]
            results = [self.result(part) for part in parts if part.part_kind in ("tool-return", "retry-prompt")]
            calls = run.turn(info.function_tools, info.instructions, results)
            made = [pydantic_ai.ToolCallPart(name, given, id) for id, name, given in calls]
            return pydantic_ai.ModelResponse(made or [pydantic_ai.TextPart(run.answer)])

        return FunctionModel(answer)

    async def run(self, toolset, *turns, **options):
        await pydantic_ai.Agent(self.model(run := Run(turns)), toolsets=[toolset], **options).run("Go.")
        return run

    def run_blocking(self, toolset, *turns):
        with asyncio.Runner():  # or `run_sync` would leave a loop open
            pydantic_ai.Agent(self.model(run := Run(turns)), toolsets=[toolset]).run_sync("Go.")
        return run

    def result(self, part):
        def read(value):
            if isinstance(value, pydantic_ai.BinaryContent):
                return value.media_type, value.base64
            return value if isinstance(value, str) else json.dumps(value)

        values = part.content if isinstance(part.content, list) else [part.content]
        return Result(list(map(read, values)), getattr(part, "outcome", None) != "success", part)

    def schema(self, tool):
        return tool.parameters_json_schema

    def fit_to_provider(self, tool):
        OpenAIJsonSchemaTransformer(tool.parameters_json_schema).walk()

    def is_read_only(self, tool):
        return tool.annotations.read_only


class OpenAIAgents:
    adapter = McpServer

    def built_in(self, command, args, env):
        params = {"command": command, "args": args, "env": env}
        return agents.mcp.MCPServerStdio(params, client_session_timeout_seconds=60)

    def model(self, run):
        def answer(call):
            results = [self.result(item) for item in call.input if item.get("type") == "function_call_output"]
            calls = run.turn(call.tools, call.system_instructions, results)
            return [function_call(name, given, call_id=id) for id, name, given in calls] or [
                assistant_message(run.answer)
            ]

        return ScriptedModel([ModelStep.respond(answer)] * (len(run.turns) + 1))

    def agent(self, server, run, **options):
        return agents.Agent(name="Assistant", model=self.model(run), mcp_servers=[server], **options)

    async def run(self, server, *turns, **options):
        await agents.Runner.run(self.agent(server, run := Run(turns), **options), "Go.", max_turns=len(turns) + 1)
        return run

    def run_blocking(self, server, *turns):
        with asyncio.Runner():
            agents.Runner.run_sync(self.agent(server, run := Run(turns)), "Go.")
        return run

    def result(self, item):
        output = item["output"]
        blocks = [{"text": output}] if isinstance(output, str) else output
        parts = [each["text"] if "text" in each else tuple(each["image_url"][5:].split(";base64,")) for each in blocks]
        return Result(parts, bool(parts) and str(parts[0]).startswith("Error: "), item)

    def schema(self, tool):
        return tool.params_json_schema

    def fit_to_provider(self, tool):
        """It sends the schema as it is."""

    def is_read_only(self, tool):
        return tool.mcp_annotations.read_only_hint


LANGCHAIN, PYDANTIC_AI, OPENAI_AGENTS = DRIVERS = LangChain(), PydanticAI(), OpenAIAgents()
