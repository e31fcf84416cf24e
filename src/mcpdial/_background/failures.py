"""Carries the process's failure to reach its server to the command, which then fails as it would have by itself."""

from typing import Any

from .. import errors
from .._wire.codec import Json
from ..errors import McpError, Option

MARK = "mcpdial/failure"
# The first that fits counts.
_KINDS = {
    each.__name__: each
    for each in (
        errors.TransportError,
        errors.RequestTimeoutError,
        errors.AuthError,
        errors.InvalidMessageError,
        errors.ProtocolError,
    )
}


def to_wire(error: McpError) -> Json:
    """The `data` of a JSON-RPC error."""
    kind = next((name for name, each in _KINDS.items() if isinstance(error, each)), "ProtocolError")
    facts = {name: getattr(error, name) for name in ("may_have_run", "status") if hasattr(error, name)}
    hints = [[part if isinstance(part, str) else [part.name, part.value] for part in hint] for hint in error.hints]
    return {MARK: {"kind": kind, "text": error.args[0], "facts": facts, "hints": hints, "details": error.details}}


def from_wire(message: Any) -> McpError | None:
    try:
        wire = message["error"]["data"][MARK]
        error: McpError = _KINDS[wire["kind"]](errors.printable(wire["text"], 10_000))
        for name in wire["facts"].keys() & {"may_have_run", "status"}:
            setattr(error, name, wire["facts"][name])
        for hint in wire["hints"]:
            error.with_hint(*(part if isinstance(part, str) else Option(str(part[0]), part[1]) for part in hint))
        return error.with_details("\n".join(wire["details"]))
    except (LookupError, TypeError, AttributeError):  # a server may have sent anything under that name
        return None
