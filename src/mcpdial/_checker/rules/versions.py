"""Rules for agreeing on a version."""

from ..._wire import methods, names, versions
from ..._wire.codec import dump
from ..opening import agreed_version
from ..rule import NEWEST_LEGACY, STATELESS, Violations, must, refused, rule, should
from ..server import ServerUnderTest, SkipError

# Versions that nobody has. They are dates on either side, so that a server of both eras knows which is meant.
STATELESS_UNKNOWN, LEGACY_UNKNOWN = "2999-01-01", "1999-01-01"
_NEGOTIATION = "basic/versioning#protocol-version-negotiation"


@rule(since=STATELESS)
async def unknown_version(server: ServerUnderTest) -> Violations:
    probe = await server.provoke(await server.draft(methods.DISCOVER, version=STATELESS_UNKNOWN))
    if problem := refused(probe, names.UNSUPPORTED_VERSION, 400):
        place = "basic/transports/streamable-http#protocol-version-header" if probe.status else _NEGOTIATION
        yield must(place, f"A request in an unknown version {problem}", probe)
    if probe.code == names.UNSUPPORTED_VERSION:
        match probe.refusal.get("data"):
            case {"supported": list(supported), "requested": requested} if server.version in supported:
                if requested != STATELESS_UNKNOWN:
                    yield must(_NEGOTIATION, "The error's data.requested is not the version that was asked for.", probe)
            case _:
                text = f"The error needs data.requested, and data.supported with {server.version} in it."
                yield must(_NEGOTIATION, text, probe)


@rule(until=NEWEST_LEGACY)
async def version_negotiation(server: ServerUnderTest) -> Violations:
    place = "basic/lifecycle#version-negotiation"
    probe = server.handshakes[LEGACY_UNKNOWN]
    # An error passes: the same page shows one as the way to refuse a version.
    if not probe.is_answered:
        yield must(place, f"initialize with an unknown version got {probe.outcome()}.", probe)
    elif probe.value is not None and probe.value.get("protocolVersion") == LEGACY_UNKNOWN:
        yield must(place, f"The server agreed to the version {LEGACY_UNKNOWN}, which does not exist.", probe)


@rule(since=STATELESS)
async def supported_versions(server: ServerUnderTest) -> Violations:
    listed = server.introduction.get("supportedVersions")
    if not isinstance(listed, list):
        raise SkipError("server/discover has no list of versions")
    if server.version not in listed:
        text = f"The server served a request in {server.version}, which is not among its supportedVersions."
        yield must(_NEGOTIATION, text, server.opening)
    for version, probe in server.handshakes.items():
        if version in listed and (agreed := agreed_version(probe)) != version:
            text = f"supportedVersions has {version}, but initialize with it got {agreed or probe.outcome()}."
            yield must("server/discover#discoverresult", text, probe)


@rule(since=STATELESS)
async def initialize_refusal(server: ServerUnderTest) -> Violations:
    probe = server.handshakes.get(versions.NEWEST_LEGACY)
    if probe is None:
        raise SkipError("the legacy era was not tried")
    if any(each.value is not None for each in server.handshakes.values()):
        raise SkipError("the server accepts initialize")
    if probe.is_answered and server.version.encode() not in dump(probe.evidence()):
        text = "The server refuses initialize without naming its versions, so a legacy client cannot say what is wrong."
        yield should("basic/versioning#backward-compatibility-with-initialization-based-versions", text, probe)
