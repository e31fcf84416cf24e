"""What the checker says of released servers. Each finding here is a real departure from the specification."""

import pytest

from mcpdial._checker import check
from tests.interop.servers import SERVERS

ALL = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]

# A rule, and words from its finding. All are in the legacy era.
IGNORES_INVALID = ("error", "invalid-request", "got no answer")
ANY_ORIGIN = ("error", "origin", "DNS rebinding")
METHOD_AS_PARAMS = ("error", "unknown-method", "got error -32602")
NEW_NOT_FOUND = ("warning", "unknown-resource", "got error -32602")
CODE_ZERO = [("warning", "unknown-resource", "got error 0"), ("warning", "unknown-prompt", "got error 0")]

EXPECTED = {
    "everything-stdio": (ALL[1:], [IGNORES_INVALID, NEW_NOT_FOUND]),
    "everything-http": (
        ALL[1:],
        [ANY_ORIGIN, ("error", "invalid-request", "-32700"), ("error", "session", "not HTTP 404"), NEW_NOT_FOUND],
    ),
    "everything-sse": (ALL[1:], [ANY_ORIGIN, ("error", "invalid-request", "no JSON-RPC error"), NEW_NOT_FOUND]),
    "filesystem": (ALL[1:], [IGNORES_INVALID]),
    "memory": (ALL[1:], [IGNORES_INVALID, NEW_NOT_FOUND]),
    "time": (ALL, [NEW_NOT_FOUND]),
    "git": (ALL, [NEW_NOT_FOUND]),
    "sdk2-stdio": (ALL, [NEW_NOT_FOUND]),
    "sdk2-http": (ALL, [NEW_NOT_FOUND]),
    "sdk1.30-stdio": (
        ALL[1:],
        [METHOD_AS_PARAMS, IGNORES_INVALID, ("error", "log-message", "does not declare"), *CODE_ZERO],
    ),
    "sdk1.30-http": (
        ALL[1:],
        [METHOD_AS_PARAMS, ("error", "invalid-request", "-32602"), ("error", "response-id", "not its"), *CODE_ZERO],
    ),
    "time-sdk1.9": (ALL[3:], [METHOD_AS_PARAMS, IGNORES_INVALID]),
    "time-sdk1.6": (ALL[4:], [("error", "unknown-method", "exited with status 1"), IGNORES_INVALID]),
}


@pytest.mark.parametrize("name", SERVERS)
def test_a_released_server(name, tmp_path):
    versions, expected = EXPECTED[name]
    with SERVERS[name].start(tmp_path) as target:
        report = check(target)
    assert report.versions == versions
    assert [(each.severity, each.rule) for each in report.findings] == [each[:2] for each in expected]
    for finding, (_, _, words) in zip(report.findings, expected, strict=True):
        assert words in finding.text
        assert finding.version == report.checked[-1]
    assert report.transport == {None: "stdio", "/mcp": "streamable-http", "/sse": "http+sse"}[SERVERS[name].path]
    if report.transport == "stdio":
        assert report.exits_when_stdin_closes is (name != "time-sdk1.6")
