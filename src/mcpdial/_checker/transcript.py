"""The evidence: what was sent, and everything that the server said."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from .._wire.codec import Frame, Json
from ..errors import RequestTimeoutError
from ..transports.channel import Exchange, HttpHead

# Of each kind of message that nobody asked for, this many are kept, and none larger than this.
MAX_KEPT, MAX_KEPT_SIZE = 100, 1 << 16


class Probe(Exchange, eq=False, kw_only=True):
    """A message to the server, and its answer as it came, valid or not."""

    head: HttpHead | None = None
    is_wrong: bool = False
    """A client that is in order would not send it."""

    @property
    def is_json_rpc(self) -> bool:
        return bool(self.message["jsonrpc"] == "2.0")

    @property
    def status(self) -> int | None:
        return self.head.status if self.head else getattr(self.error, "status", None)

    @property
    def value(self) -> Json | None:
        """The result, if it is an object."""
        result = (self.response or {}).get("result")
        return result if isinstance(result, dict) else None

    @property
    def refusal(self) -> Json:
        """The error, or an empty object."""
        error = (self.response or {}).get("error")
        return error if isinstance(error, dict) else {}

    @property
    def code(self) -> Any:
        return self.refusal.get("code")

    @property
    def is_answered(self) -> bool:
        return self.response is not None or (self.status or 0) >= 400

    @property
    def has_killed_server(self) -> bool:
        return getattr(self.error, "exit_code", None) is not None

    def outcome(self) -> str:
        """What the server did, to follow "got"."""
        status = f"HTTP {self.status}" if self.status else ""
        if self.response is not None:
            what = f"error {self.code!r}" if self.refusal else "a result"
            return f"{what} with {status}" if (self.status or 0) >= 300 else what
        if self.is_answered:
            return f"{status} with no JSON-RPC error"
        if self.error is None or isinstance(self.error, RequestTimeoutError):
            return "no answer"
        cause = str(self.error).partition(": ")[2].partition("\n")[0]
        return f"no answer ({cause.rstrip('.')})"

    def evidence(self) -> Any:
        """The answer, or else the body of an HTTP error, or else a dead server's last words."""
        stderr = getattr(self.error, "stderr", None) or ""
        return self.response or getattr(self.error, "body", None) or "\n".join(stderr.splitlines()[-5:]) or None


@dataclass
class Transcript:
    """One version's evidence, over as many connections as the server needed."""

    probes: list[Probe] = field(default_factory=list)
    noise: list[Frame] = field(default_factory=list)
    """Output that makes no attempt to be a message."""
    invalid: list[tuple[str, Frame]] = field(default_factory=list)
    """Messages that are not JSON-RPC 2.0, each with the reason."""
    strays: list[Frame] = field(default_factory=list)
    """Responses that no request was waiting for."""
    started: dict[str, Json] = field(default_factory=dict)
    """The server's first request or notification of each method."""
    causes: dict[str, Probe] = field(default_factory=dict)
    """For those of them that came while a request that is not JSON-RPC 2.0 was waiting, that request."""
    streams: list[HttpHead] = field(default_factory=list)
    """The answers to GET."""
    exits_when_stdin_closes: bool | None = None

    def add_invalid(self, reason: str, frame: Frame) -> None:
        if len(self.invalid) < MAX_KEPT:
            self.invalid.append((reason, frame[:MAX_KEPT_SIZE]))

    def add_started(self, message: Json, size: int, waiting: Iterable[Probe] = ()) -> None:
        if len(self.started) < MAX_KEPT and (method := message["method"]) not in self.started:
            self.started[method] = message if size <= MAX_KEPT_SIZE else message | {"params": "..."}
            if cause := next((probe for probe in waiting if not probe.is_json_rpc), None):
                self.causes[method] = cause

    @staticmethod
    def keep(frames: list[Frame], frame: Frame) -> None:
        if len(frames) < MAX_KEPT:
            frames.append(frame[:MAX_KEPT_SIZE])

    @property
    def is_garbled(self) -> bool:
        """Whether the server has tried to answer in a way that no client can take."""
        return bool(self.invalid or self.strays)

    def results(self) -> list[tuple[Probe, Json]]:
        """The results of the requests that were in order."""
        return [(each, each.value) for each in self.probes if each.value is not None and not each.may_lose_id]
