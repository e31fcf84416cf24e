"""What a server may ask of the client, and the answers."""

from typing import Literal, TypeAlias

from .._wire.codec import Json
from .._wire.methods import INPUTS
from ._value import TYPES, Value, member
from .content import Role, SamplingContent
from .server import Implementation, Tool

InputKind: TypeAlias = Literal["elicitation", "sampling", "roots"]
"""What a server may ask its client for."""


class InputParams(Value):
    """The parameters of a request for input. A request for roots has no others."""

    server: Implementation = member(default=None, key="mcpdial/server")
    """Who is asking: the server's own word for itself, or else its target. The client adds it for its handlers."""
    meta: Json | None = None


class ElicitParams(InputParams):
    """A form to fill in, or a URL to visit."""

    message: str = ""
    mode: Literal["form", "url"] = "form"
    requested_schema: Json = member(default={})
    url: str | None = None


class ElicitResult(Value):
    """The user's answer."""

    action: Literal["accept", "decline", "cancel"]
    content: Json | None = None


class SamplingMessage(Value):
    """One turn of the conversation to sample from."""

    role: Role
    content: SamplingContent | list[SamplingContent]
    meta: Json | None = None


class CreateMessageParams(InputParams):
    """What a server wants from the client's model."""

    messages: list[SamplingMessage]
    max_tokens: int | None = None
    system_prompt: str | None = None
    model_preferences: Json | None = None
    include_context: str | None = None
    temperature: float | None = None
    stop_sequences: list[str] | None = None
    metadata: Json | None = None
    tools: list[Tool] | None = None
    tool_choice: Json | None = None


class CreateMessageResult(Value):
    """The model's answer."""

    role: Role = "assistant"
    content: SamplingContent | list[SamplingContent]
    model: str
    stop_reason: str | None = None
    meta: Json | None = None


class Root(Value):
    """A folder that the server may work in."""

    uri: str
    name: str | None = None
    meta: Json | None = None


class PendingInput(Value):
    """A call that waits for input. `to_dict()` and `from_dict()` carry it to another process."""

    method: str
    params: Json
    """The call's parameters, with the server's state and the answers that handlers already gave."""
    defer: list[InputKind]
    input_requests: Json

    @property
    def requests(self) -> dict[str, InputParams]:
        """What is asked, by the key that `resume()` wants each answer under."""
        return {
            key: TYPES[INPUTS[request["method"]].type].from_dict(request["params"])
            for key, request in self.input_requests.items()
        }

    @property
    def request_state(self) -> str | None:
        return self.params.get("requestState")
