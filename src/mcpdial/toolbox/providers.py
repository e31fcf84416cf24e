"""Each provider's form of a tool's definition, of the model's calls, and of their results."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, Literal, TypeAlias

from .._wire.codec import Json
from .calls import ModelCall
from .outcomes import IMAGE_TYPES, MAX_IMAGE_SIDE, CallOutcome, Image

ProviderName: TypeAlias = Literal["openai-chat", "openai-responses", "anthropic", "gemini"]

# Where the forms of providers and frameworks keep their calls, and what marks one.
_HOLDERS = ("choices", "candidates", "message", "output", "content", "parts", "tool_calls")
_CALL_MEMBERS = ("function", "function_call", "functionCall", "toolUse")
_CALL_TYPES = ("tool_use", "function_call", "tool_call")


def holds_calls(value: Any) -> bool:
    """Whether a reply has a tool call in any known form."""
    if isinstance(value, list):
        return any(map(holds_calls, value))
    if not isinstance(value, dict):
        return False
    if value.get("type") in _CALL_TYPES or any(map(value.get, _CALL_MEMBERS)) or _is_bare_call(value):
        return True
    # Only the first of several alternative answers is ever run.
    return any(holds_calls(value[key][:1] if key in _HOLDERS[:2] else value[key]) for key in _HOLDERS if value.get(key))


def _is_bare_call(item: Json) -> bool:
    """Gemini's `function_calls`. The items of other providers have a type or a role."""
    return "name" in item and "type" not in item and "role" not in item


class ProviderFormat(ABC):
    """Translates tools, calls and results for one provider's API."""

    image_types: Collection[str] = IMAGE_TYPES
    """What it takes in a tool's result."""
    max_image_side = math.inf
    max_tools = math.inf
    keywords: Collection[str] | None = None
    """The schema keywords that it takes, if not all."""
    takes_patterns = True
    argument_names = re.compile(".*", re.DOTALL)

    @abstractmethod
    def define(self, tools: list[tuple[Json, Json]]) -> list[Json]:
        """The request's `tools`, from each tool's name and description, and its schema."""

    @abstractmethod
    def items(self, reply: Json) -> Any:
        """Where the calls are in a response or a message. Raises LookupError if it is neither."""

    @abstractmethod
    def call_in(self, item: Json) -> ModelCall | None: ...

    @abstractmethod
    def answer(self, outcomes: list[CallOutcome]) -> list[Json]:
        """What to add to the conversation."""


def _text_with_error(outcome: CallOutcome) -> str:
    """OpenAI's results have no member that says that the tool failed."""
    return f"Error: {outcome.text}" if outcome.is_error else outcome.text


class OpenAIChat(ProviderFormat):
    """OpenAI's Chat Completions API."""

    takes_patterns = False  # it refuses some that JSON Schema allows, such as \p{L}
    image_types = ()
    max_tools = 128

    def define(self, tools: list[tuple[Json, Json]]) -> list[Json]:
        return [{"type": "function", "function": label | {"parameters": schema}} for label, schema in tools]

    def items(self, reply: Json) -> Any:
        message = reply["choices"][0]["message"] if "choices" in reply else reply
        is_own = message.get("role") == "assistant" and "type" not in message  # other APIs' messages have a type
        return message.get("tool_calls") if is_own else message["tool_calls"]

    def call_in(self, item: Json) -> ModelCall | None:
        function = item.get("function")
        return ModelCall(item["id"], function["name"], function.get("arguments")) if function else None

    def answer(self, outcomes: list[CallOutcome]) -> list[Json]:
        return [{"role": "tool", "tool_call_id": each.call.id, "content": _text_with_error(each)} for each in outcomes]


class OpenAIResponses(ProviderFormat):
    """OpenAI's Responses API."""

    takes_patterns = False

    def define(self, tools: list[tuple[Json, Json]]) -> list[Json]:
        # Strict mode would make every optional argument a required one.
        return [{"type": "function", **label, "parameters": schema, "strict": False} for label, schema in tools]

    def items(self, reply: Json) -> Any:
        return reply["output"]

    def call_in(self, item: Json) -> ModelCall | None:
        is_call = item.get("type") == "function_call"
        return ModelCall(item["call_id"], item["name"], item.get("arguments")) if is_call else None

    def answer(self, outcomes: list[CallOutcome]) -> list[Json]:
        return list(map(self._result, outcomes))

    def _result(self, outcome: CallOutcome) -> Json:
        output = list(map(self._part, outcome.parts)) if outcome.images else _text_with_error(outcome)
        return {"type": "function_call_output", "call_id": outcome.call.id, "output": output}

    def _part(self, part: str | Image) -> Json:
        if isinstance(part, str):
            return {"type": "input_text", "text": part}
        return {"type": "input_image", "image_url": f"data:{part.mime_type};base64,{part.data}"}


class Anthropic(ProviderFormat):
    """Anthropic's Messages API."""

    argument_names = re.compile(r"[\w.-]{1,64}", re.ASCII)
    max_image_side = MAX_IMAGE_SIDE

    def define(self, tools: list[tuple[Json, Json]]) -> list[Json]:
        return [label | {"input_schema": schema} for label, schema in tools]

    def items(self, reply: Json) -> Any:
        return [] if isinstance(reply["content"], str) else reply["content"]

    def call_in(self, item: Json) -> ModelCall | None:
        return ModelCall(item["id"], item["name"], item.get("input")) if item.get("type") == "tool_use" else None

    def answer(self, outcomes: list[CallOutcome]) -> list[Json]:
        return [{"role": "user", "content": list(map(self._result, outcomes))}]

    def _result(self, outcome: CallOutcome) -> Json:
        content = list(map(self._part, outcome.parts))
        return {"type": "tool_result", "tool_use_id": outcome.call.id, "content": content, "is_error": outcome.is_error}

    def _part(self, part: str | Image) -> Json:
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "image", "source": {"type": "base64", "media_type": part.mime_type, "data": part.data}}


class Gemini(ProviderFormat):
    """Google's Gemini API."""

    image_types = ("image/png", "image/jpeg", "image/webp")
    max_tools = 512
    keywords = frozenset(
        """
        type format title description enum items prefixItems minItems maxItems minimum maximum anyOf oneOf
        properties additionalProperties required
        """.split()  # noqa: SIM905
    )

    def define(self, tools: list[tuple[Json, Json]]) -> list[Json]:
        declarations = [label | {"parameters_json_schema": schema} for label, schema in tools]
        return [{"function_declarations": declarations}] if declarations else []

    def items(self, reply: Json) -> Any:
        if "parts" in reply:
            return reply["parts"]
        # A prompt or an answer that was blocked has no candidate, or no content.
        candidates = [] if reply.get("promptFeedback") and "candidates" not in reply else reply["candidates"]
        return (candidates[0].get("content") or {}).get("parts") if candidates else []

    def call_in(self, item: Json) -> ModelCall | None:
        call = item.get("functionCall") or item.get("function_call") or (item if _is_bare_call(item) else None)
        return ModelCall(call.get("id"), call["name"], call.get("args")) if call else None

    def answer(self, outcomes: list[CallOutcome]) -> list[Json]:
        return [{"role": "user", "parts": [{"function_response": self._response(each)} for each in outcomes]}]

    def _response(self, outcome: CallOutcome) -> Json:
        response = {
            "id": outcome.call.id,
            "name": outcome.call.name,
            "response": {"error" if outcome.is_error else "output": outcome.text},
            "parts": [{"inline_data": image._asdict()} for image in outcome.images],
        }
        return {key: value for key, value in response.items() if value}


PROVIDERS: dict[str, ProviderFormat] = {
    "openai-chat": OpenAIChat(),
    "openai-responses": OpenAIResponses(),
    "anthropic": Anthropic(),
    "gemini": Gemini(),
}
