"""One whole check: which versions work, and then the rules on the newest of each era.

Connections are made one after another, since a server may hold a lock or a port.
"""

from collections.abc import Collection
from contextlib import AsyncExitStack, aclosing
from typing import Any
from urllib.parse import urljoin

from .._wire import methods, versions
from .._wire.codec import dump
from ..client.connection.negotiation import offered_versions, refuse_versions
from ..client.context import ClientContext
from ..errors import McpError, ProtocolError, UnsupportedVersionError
from ..transports.targets import Stdio
from .opening import Opener, agreed_version
from .report import Finding, Outcome, Report
from .rule import SPECIFICATION, Rule, Violation
from .rules import ADVICE, AFTER_CLOSING, LEGACY_UNKNOWN, ON_THE_WIRE, PROBING
from .server import ServerUnderTest, SkipError
from .transcript import Probe, Transcript

MAX_FINDINGS_OF_A_RULE = 25
MAX_QUOTED = 1000


class CheckRun:
    """Tries each version, and runs the rules on those that work."""

    def __init__(self, context: ClientContext, only: str | None, ignored: Collection[str], *, strict: bool) -> None:
        self._context, self._only, self._ignored = context, only, ignored
        self._opener = Opener(context)
        transport: Any = "stdio" if isinstance(context.target, Stdio) else "streamable-http"
        self._report = Report(server=context.name, transport=transport, strict=strict)
        self._handshakes: dict[str, Probe] = {}
        self._examined: list[ServerUnderTest] = []
        self._unopened: list[ServerUnderTest] = []
        self._transcripts: list[Transcript] = []

    async def run(self) -> Report:
        report = self._report
        for version in [self._only] if self._only else versions.SUPPORTED:
            if version not in report.versions and not self._is_hopeless():
                await self._try(version)
        examined = self._examined
        if any(not server.is_stateless for server in examined):
            async with self._opener.open(LEGACY_UNKNOWN, Transcript()) as (_, opening):
                self._handshakes[LEGACY_UNKNOWN] = opening
        for server in examined:
            await self._judge(server, AFTER_CLOSING)
        if not examined:
            await self._explain_failure()
        if self._opener.is_old_sse:
            report.transport = "http+sse"
        exits = {each.exits_when_stdin_closes for each in self._transcripts} - {None}
        report.exits_when_stdin_closes = all(exits) if exits else None
        report.versions.sort(reverse=True)
        report.refused = {key: text for key, text in report.refused.items() if key not in report.versions}
        on_the_wire = {rule.name for rule in ON_THE_WIRE}  # these stop a client before anything else can
        report.findings.sort(key=lambda each: (each.provoked, each.severity, each.rule not in on_the_wire))
        report.rules.sort(key=lambda each: report.checked.index(each.version))
        return report

    def _is_hopeless(self) -> bool:
        """Whether a handshake has gone unanswered with none working, so that another would only cost as long."""
        if any(map(agreed_version, self._handshakes.values())):
            return False
        return self._opener.is_mute or any(not each.is_answered for each in self._handshakes.values())

    async def _try(self, version: str) -> None:
        """Open in a version. If it is the first of its era to work, probe it."""
        report = self._report
        async with AsyncExitStack() as stack:
            connection, opening = await stack.enter_async_context(self._opener.open(version, Transcript()))
            server = ServerUnderTest(self._opener, stack, connection, opening)
            server.handshakes = self._handshakes
            if opening.method is methods.INITIALIZE:
                self._handshakes[version] = opening
            agreed = agreed_version(opening)
            if agreed != version:
                named = (opening.value or {}).get("protocolVersion")
                outcome = f"the version {named!r:.60}" if named else opening.outcome()
                report.refused[version] = self._quote(f"{opening.method.name} got {outcome}")
            if agreed is None or self._only not in (None, agreed):
                self._unopened.append(server)
                return
            self._transcripts.append(server.transcript)
            if agreed not in report.versions:
                report.versions.append(agreed)
            if any(versions.is_stateless(each) == server.is_stateless for each in report.checked):
                return
            report.checked.append(agreed)
            self._examined.append(server)
            await self._judge(server, PROBING)

    async def _explain_failure(self) -> None:
        """No version works. If the answers were unreadable that is a finding, and otherwise an error."""
        for server in self._unopened:
            if server.transcript.is_garbled and server.opening.response is None:
                self._report.checked.append(server.version)
                self._ignored = ()  # or a server that no client can use would pass
                await self._judge(server, ON_THE_WIRE)
                return
        errors = [self._error_of(server) for server in self._unopened]
        about_versions = [error for error in errors if isinstance(error, UnsupportedVersionError)]
        raise about_versions[0] if about_versions else errors[min(1, len(errors) - 1)]

    def _error_of(self, server: ServerUnderTest) -> McpError:
        opening, name = server.opening, self._context.name
        error = opening.error
        if opening.refusal:
            error = server.connection.server_error(opening.method.name, opening.refusal, opening.status)
        named = (opening.value or {}).get("protocolVersion")
        if (offered := [named] if isinstance(named, str) else offered_versions(error)) is not None:
            try:
                refuse_versions(name, offered, f"could not agree on {self._only or 'a version'}")
            except UnsupportedVersionError as refusal:
                return refusal
        shown = self._quote(opening.response) if opening.response else "empty"
        return error or ProtocolError(f"{name}: the answer to {opening.method.name} names no version: {shown}")

    async def _judge(self, server: ServerUnderTest, rules: tuple[Rule, ...]) -> None:
        for rule in rules:
            faults: dict[str, Violation] = {}
            reason = rule.obstacle(server) or await self._collect(rule, server, faults)
            status: Any = "failed" if faults else "skipped" if reason else "passed"
            found = [self._finding(rule, server, fault) for fault in faults.values()]
            if found and rule.name in self._ignored:
                status, found = "ignored", []
            elif rule in ADVICE:
                said = {each.text for each in self._report.findings if each.rule == rule.name}
                if any(each.text in said for each in found):
                    reason = reason or f"what it also found in {self._report.checked[0]} is listed once"
                found = [each for each in found if each.text not in said]
            self._report.findings += found
            self._report.rules.append(Outcome(rule.name, server.version, status, reason and self._quote(reason)))

    @staticmethod
    async def _collect(rule: Rule, server: ServerUnderTest, faults: dict[str, Violation]) -> str | None:
        """Gather a rule's faults, each once and at its worst. If it stops early, say why."""
        try:
            async with aclosing(rule.judge(server)) as found:
                async for fault in found:
                    if len(faults) == MAX_FINDINGS_OF_A_RULE and fault.text not in faults:
                        return f"only the first {MAX_FINDINGS_OF_A_RULE} findings are listed"
                    first = faults.get(fault.text, fault)
                    faults[fault.text] = min(first, fault, key=lambda each: (each.severity, each.is_provoked))
        except (SkipError, McpError) as error:
            return str(error).removeprefix(f"{server.context.name}: ").partition("\n")[0]
        except RecursionError:
            return "an answer is nested too deeply"
        return None

    def _finding(self, rule: Rule, server: ServerUnderTest, fault: Violation) -> Finding:
        probe = fault.probe
        message = probe.evidence() if fault.message is None and probe else fault.message
        return Finding(
            rule.name,
            fault.severity,
            server.version,
            self._quote(fault.text),
            None if message is None else self._quote(message),
            self._quote(probe.message) if probe else None,
            urljoin(f"{SPECIFICATION}/{server.version}/", fault.place),
            fault.is_provoked,
        )

    def _quote(self, value: Any) -> str:
        secrets = self._context.secrets
        if not isinstance(value, str | bytes | bytearray):
            try:
                value = dump(secrets.mask_json(value))  # before it is encoded, which may disguise a secret
            except RecursionError:
                value = "(nested too deeply)"
        return secrets.quote(value, MAX_QUOTED)
