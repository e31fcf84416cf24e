"""Answers a server's requests for input from the user's handlers, however those requests came."""

import os
from collections.abc import Collection
from typing import Any, TypeVar, cast

from .._wire import methods, names
from .._wire.codec import Json, NotJsonError, encode, plain
from ..errors import ConfigError, Option, ProtocolError, ServerError, printable
from ..types import CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult, Implementation, Root, Value
from ..types._value import TYPES
from ..types.inputs import InputKind, InputParams
from .call import Call
from .context import ClientContext
from .options import ClientSettings

V = TypeVar("V", bound=Value)
_OPTIONS = {"elicitation": "on_elicitation", "sampling": "on_sampling", "roots": "roots"}


class Refusal(ServerError):
    """From a handler. A legacy server is answered with it, and the call that asked goes on."""

    def __init__(self, message: str) -> None:
        super().__init__(names.USER_REJECTED, message)


def capabilities(settings: ClientSettings, offers: Collection[str]) -> Json:
    """Exactly what is on offer."""
    modes: Json = {
        "elicitation": {"form": {}, "url": {}} if "elicitation.url" in offers else {},
        "sampling": {"tools": {}} if "sampling.tools" in offers else {},
        "roots": {},
    }
    declared = {kind: each for kind, each in modes.items() if kind in offers}
    return declared | ({"extensions": plain(settings.extensions)} if settings.extensions else {})


def read_request(
    context: ClientContext, method: Any, params: Json, server: Implementation | None, call: Call
) -> tuple[InputKind, InputParams]:
    """Raises ProtocolError if the request is malformed, or asks for what the client did not declare."""
    asks = f"{context.name}: the server asks for"
    if not isinstance(method, str) or method not in methods.INPUTS:
        raise ProtocolError(f"{asks} {printable(repr(method), 80)}, which is not a kind of input.")
    kind, params_type = cast(InputKind, methods.INPUTS[method].capability), TYPES[methods.INPUTS[method].type]
    if kind not in call.defer and kind not in call.caller.offers:
        raise ProtocolError(f"{asks} {kind}, which the client did not declare.").with_hint(
            "Pass ", Option(_OPTIONS[kind]), "=..."
        )
    asker = server.to_dict() if server else {"name": context.name}
    try:
        typed = params_type.from_dict(params | {"mcpdial/server": asker})
    except ValueError as error:
        raise ProtocolError(f"{asks} {kind} with a malformed request: {error}") from None
    if isinstance(typed, ElicitParams) and typed.mode != "form":
        if typed.mode != "url" or not (typed.url or "").lower().startswith(("https://", "http://")):
            raise ProtocolError(f"{asks} elicitation that is neither a form nor an http(s) URL.")
        if not call.caller.settings.url_elicitation:
            raise ProtocolError(f"{asks} a visit to a URL.").with_hint(
                "To allow that, pass ", Option("url_elicitation", True), "."
            )
    if isinstance(typed, CreateMessageParams) and typed.tools and not call.caller.settings.sampling_tools:
        raise ProtocolError(f"{asks} sampling with tools.").with_hint(
            "To allow that, pass ", Option("sampling_tools", True), "."
        )
    return kind, typed


async def ask_handler(context: ClientContext, kind: InputKind, params: InputParams, call: Call) -> Json:
    handler = getattr(call.caller.settings, _OPTIONS[kind])
    if callable(handler):
        return wire_answer(params, await context.run_handlers([(handler, () if kind == "roots" else (params,))], call))
    return wire_answer(params, handler)


def wire_answer(params: InputParams, answer: Any) -> Json:
    """Check a user's answer, and give it the form that the server expects."""
    if isinstance(params, ElicitParams):
        return _elicited(params, _typed(ElicitResult, answer))
    if isinstance(params, CreateMessageParams):
        result = _typed(CreateMessageResult, answer)
        return result.to_dict() | {"role": result.role}
    return {"roots": root_list(answer)}


def _typed(kind: type[V], answer: Any) -> V:
    try:
        encode(answer)
        return kind.from_dict(plain(answer))
    except (NotJsonError, ValueError) as error:
        raise ConfigError(f"The answer must be a {kind.__name__} or its wire dict: {error}") from None


def _elicited(params: ElicitParams, result: ElicitResult) -> Json:
    if result.action not in ("accept", "decline", "cancel"):
        raise ConfigError(f"The action must be 'accept', 'decline' or 'cancel', not {result.action!r}.")
    if result.action != "accept" or params.mode != "form":
        result.content = None
    else:
        fields = params.requested_schema.get("properties")
        named = fields.items() if isinstance(fields, dict) else ()
        defaults = {name: field.get("default") for name, field in named if isinstance(field, dict)}
        pairs = [*defaults.items(), *(result.content or {}).items()]
        result.content = {name: value for name, value in pairs if value is not None}
    return result.to_dict()


def root_list(roots: Any) -> list[Json]:
    if isinstance(roots, dict) and "roots" in roots:
        roots = roots["roots"]
    if isinstance(roots, str | os.PathLike | Root | dict):
        roots = [roots]
    try:
        return [_root(root) for root in roots]
    except TypeError:
        raise ConfigError("Roots must be a list of URIs, paths or Root values.") from None


def _root(root: Any) -> Json:
    if isinstance(root, str) and ("://" in root or root.startswith("file:")):
        return {"uri": root}
    if isinstance(root, str | os.PathLike):
        from pathlib import Path

        return {"uri": Path(os.path.abspath(os.path.expanduser(root))).as_uri()}
    return _typed(Root, root).to_dict()
