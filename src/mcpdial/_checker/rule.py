"""What a rule is: a function that yields faults, and the versions and transports that it applies to."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, Literal, NamedTuple, TypeAlias

from .._wire import versions
from .report import Severity
from .server import ServerUnderTest
from .transcript import Probe

SPECIFICATION = "https://modelcontextprotocol.io/specification"
OLDEST, STATELESS, NEWEST_LEGACY = versions.SUPPORTED[-1], versions.STATELESS, versions.NEWEST_LEGACY
# The version that brought Streamable HTTP, and the one that brought its version header and a page for the schema.
STREAMABLE, JUNE_2025 = versions.WITH_BATCHES, "2025-06-18"


class Violation(NamedTuple):
    """What a rule yields, before it is quoted as a finding."""

    severity: Severity
    place: str
    """A page and a heading in the specification of the version being checked."""
    text: str
    probe: Probe | None
    message: Any
    """What offends, if that is not the probe's whole answer."""

    @property
    def is_provoked(self) -> bool:
        return self.probe is not None and self.probe.is_wrong


def must(place: str, text: str, probe: Probe | None = None, message: Any = None) -> Violation:
    return Violation("error", place, text, probe, message)


def should(place: str, text: str, probe: Probe | None = None, message: Any = None) -> Violation:
    return Violation("warning", place, text, probe, message)


def must_if_json_rpc(place: str, text: str, probe: Probe | None, message: Any = None) -> Violation:
    """How a server turns away what is not JSON-RPC 2.0 is up to its SDK, and harms no client that is in order."""
    return (must if probe is None or probe.is_json_rpc else should)(place, text, probe, message)


def advise(text: str, message: Any) -> Violation:
    """About a tool that the specification allows, and that models or hosts have trouble with."""
    return should("server/tools#tool", text, message=message)


Violations: TypeAlias = AsyncGenerator[Violation]
Judge: TypeAlias = Callable[[ServerUnderTest], Violations]
Over: TypeAlias = Literal["stdio", "HTTP", "Streamable HTTP"]


class Rule(NamedTuple):
    """A named check, with the versions and the transport that it is for."""

    name: str
    judge: Judge
    since: str
    until: str
    over: Over | None

    def obstacle(self, server: ServerUnderTest) -> str | None:
        """Why the rule does not apply, if it does not."""
        channel = server.connection.channel
        fits = {
            "stdio": channel.is_process,
            "HTTP": channel.has_headers,
            "Streamable HTTP": channel.has_request_streams,
        }
        if self.over is not None and not fits[self.over]:
            return f"it is about {self.over}"
        if not self.since <= server.version <= self.until:
            return f"{server.version} does not ask for it"
        return None


def rule(*, since: str = OLDEST, until: str = STATELESS, over: Over | None = None) -> Callable[[Judge], Rule]:
    """Make a function a rule. `unknown_method` is called `unknown-method`."""
    return lambda judge: Rule(judge.__name__.replace("_", "-"), judge, since, until, over)


def messages_place(server: ServerUnderTest, heading: str = "messages") -> str:
    if server.version == OLDEST:
        return "basic/messages" + ("" if heading == "messages" else f"#{heading}")
    return f"basic#{heading}"


def transport_place(server: ServerUnderTest, stateless: str, legacy: str) -> str:
    return f"basic/transports/{stateless}" if server.is_stateless else f"basic/transports#{legacy}"


def refused(probe: Probe, code: int, status: int | None = None) -> str | None:
    """How an answer differs from the error that is due, if it does. `status` counts only over HTTP."""
    status = status if probe.status else None
    if probe.code == code and status in (None, probe.status):
        return None
    outcome = probe.outcome() + (" with HTTP 200" if status and probe.status == 200 and probe.response else "")
    return f"got {outcome}, not error {code}" + (f" with HTTP {status}." if status else ".")
