"""The file that holds a recording, and the form that a request has in it."""

import json
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct

from .._files import replace_file
from .._wire import methods, names
from .._wire.codec import Json, decode
from .._wire.envelope import meta_of, params_of
from ..client.connection.request import ClientRequest
from ..errors import ConfigError, printable
from ..transports.channel import Exchange

FORMAT = 1
# A legacy `listen()` may send nothing. This stands for its start, so that what came later is replayed later.
LISTENING = "mcpdial/listening"
# These differ between runs, or between versions of the client.
_VOLATILE_META = {
    *("progressToken", "traceparent", "tracestate", "baggage"),
    *(names.PROTOCOL_VERSION, names.CLIENT_INFO, names.CLIENT_CAPABILITIES, names.LOG_LEVEL, names.SUBSCRIPTION_ID),
}


class _Record(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Message(_Record):
    """A notification or a question from the server."""

    method: str
    params: Json = {}
    subscription: int | None = None
    answer: Json | None = None
    """The client's `result` or `error`, if the request waited for it."""


class Failure(_Record):
    """How a request failed outside JSON-RPC."""

    type: Literal["AuthError", "InvalidMessageError", "ProtocolError", "ServerError", "TransportError"]
    message: str = ""
    kind: Literal["BROKEN", "EXITED", "EXPIRED", "BUSY", "NOT_STREAMABLE"] | None = None
    status: int | None = None
    exit_code: int | None = None
    may_have_run: bool = False


class Recorded(_Record):
    """One request, its outcome if it had one, and what the server sent before and after that."""

    method: str
    version: str
    user: str | None = None
    params: Json = {}
    subscription: int | None = None
    before: list[Message] = []
    result: Any = UNSET
    error: Json | None = None
    failure: Failure | None = None
    after: list[Message] = []

    @property
    def is_answered(self) -> bool:
        return self.result is not UNSET or self.error is not None


class Recording(_Record):
    """All the requests to one server, in the order in which they were sent."""

    format: int
    transport: Literal["http", "stdio", "stdio-per-user"]
    requests: list[Recorded]


def without_volatile_meta(params: Json) -> Json:
    meta = {key: value for key, value in meta_of(params).items() if key not in _VOLATILE_META}
    return {key: value for key, value in params.items() if key != "_meta"} | ({"_meta": meta} if meta else {})


def request_of(exchange: Exchange, transport: str) -> Recorded:
    if not isinstance(exchange, ClientRequest):
        raise ConfigError("Only a client or a hub can be recorded or replayed.")
    method = exchange.method
    # Whoever comes first to a shared process opens it and lists for all.
    user = exchange.call.caller.user.name if transport != "stdio" or method.interactive else None
    params = {} if method is methods.INITIALIZE else without_volatile_meta(params_of(decode(exchange.frame)))
    return Recorded(method.name, exchange.version, user, params)


def save(recording: Recording, path: Path) -> None:
    text = json.dumps(msgspec.to_builtins(recording), indent=2, ensure_ascii=False) + "\n"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode(errors="backslashreplace"), mode=0o600)  # half a character becomes its escape
    except OSError as error:
        raise ConfigError(f"Cannot write the recording {path}: {error.strerror}.") from None


def load(path: Path) -> Recording:
    try:
        value = json.loads(path.read_bytes())
        if not isinstance(value, dict) or not {"format", "requests"} & value.keys():
            raise ValueError("it is JSON, but no recording")
        if (found := value.get("format")) != FORMAT:
            raise ValueError(f"its format is {found!r:.20}, and this version of mcpdial reads {FORMAT}")
        return msgspec.convert(value, Recording)
    except OSError as error:
        unread = ConfigError(f"Cannot read the recording {path}: {error.strerror}.")
        raise unread.with_hint("To make it, use mcpdial.testing.record().") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"Cannot read the recording {path}: {printable(str(error), 300)}.") from None
