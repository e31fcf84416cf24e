"""What a check found. All text in it has secrets masked and control characters spelled out."""

from typing import Any, Literal, TypeAlias

from msgspec import Struct, to_builtins

from .._wire import versions

Severity: TypeAlias = Literal["error", "warning"]


class Finding(Struct, frozen=True):
    """One thing that a client would trip on."""

    rule: str
    severity: Severity
    version: str
    """The protocol version that was being checked."""
    text: str
    message: str | None
    """The offending message, or the part of it that offends, cut short. None if the fault is that none came."""
    request: str | None
    """What the server was answering."""
    spec: str
    """The place in the specification, as a URL."""
    provoked: bool
    """It took a request that is wrong on purpose, so a client would not meet it in ordinary use."""


class Outcome(Struct, frozen=True):
    """How one rule went in one version."""

    rule: str
    version: str
    status: Literal["passed", "failed", "skipped", "ignored"]
    reason: str | None = None
    """Why it was skipped, or why the report does not have all its findings."""


class Report(Struct, kw_only=True):
    """All that one check found."""

    server: str
    transport: Literal["stdio", "streamable-http", "http+sse"]
    versions: list[str] = []
    """The versions that work, newest first."""
    refused: dict[str, str] = {}
    """The other versions that were tried, each with what happened."""
    checked: list[str] = []
    """The versions that the rules ran on."""
    exits_when_stdin_closes: bool | None = None
    strict: bool = False
    rules: list[Outcome] = []
    findings: list[Finding] = []
    """Those of ordinary use before the provoked ones, and errors before warnings."""

    @property
    def eras(self) -> list[str]:
        return list(dict.fromkeys("stateless" if versions.is_stateless(each) else "legacy" for each in self.versions))

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    @property
    def ok(self) -> bool:
        """Whether there is no error and, if strict, no warning."""
        return not (self.findings if self.strict else self.errors)

    def to_dict(self) -> dict[str, Any]:
        counts = {"ok": self.ok, "errors": len(self.errors), "warnings": len(self.warnings)}
        return {"server": self.server, **counts, "eras": self.eras, **to_builtins(self)}
