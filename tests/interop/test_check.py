"""What the checker says of released servers. Each finding here is a real departure from the specification."""

import pytest

from mcpdial import Stdio
from mcpdial._checker import check
from tests.cli.driver import Command
from tests.interop.servers import SERVERS

ALL = ["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"]

# A severity, a rule, and words from its finding.
ANY_ORIGIN = ("error", "origin", "DNS rebinding")
METHOD_AS_PARAMS = ("error", "unknown-method", "got error -32602")
NEW_NOT_FOUND = ("warning", "unknown-resource", "got error -32602")
CODE_ZERO = [("warning", "unknown-resource", "got error 0"), ("warning", "unknown-prompt", "got error 0")]


def invalid(words="got no answer"):
    return "warning", "invalid-request", words


# In the order of the report.
EXPECTED = {
    "everything-stdio": (ALL[1:], [NEW_NOT_FOUND, invalid()]),
    "everything-http": (ALL[1:], [("error", "session", "not HTTP 404"), ANY_ORIGIN, NEW_NOT_FOUND, invalid("-32700")]),
    "everything-sse": (ALL[1:], [ANY_ORIGIN, NEW_NOT_FOUND, invalid("no JSON-RPC error")]),
    "filesystem": (ALL[1:], [invalid()]),
    "memory": (ALL[1:], [NEW_NOT_FOUND, invalid()]),
    "time": (ALL, [NEW_NOT_FOUND]),
    "git": (ALL, [NEW_NOT_FOUND]),
    "sdk2-stdio": (ALL, [NEW_NOT_FOUND]),
    "sdk2-http": (ALL, [NEW_NOT_FOUND]),
    "sdk1.30-stdio": (
        ALL[1:],
        [METHOD_AS_PARAMS, *CODE_ZERO, invalid(), ("warning", "log-message", "does not declare")],
    ),
    "sdk1.30-http": (ALL[1:], [("error", "response-id", "not its"), METHOD_AS_PARAMS, *CODE_ZERO, invalid("-32602")]),
    "time-sdk1.9": (ALL[3:], [METHOD_AS_PARAMS, invalid()]),
    "time-sdk1.6": (ALL[4:], [("error", "unknown-method", "exited with status 1"), invalid()]),
}


@pytest.mark.parametrize("name", SERVERS)
def test_a_released_server(name, tmp_path):
    versions, expected = EXPECTED[name]
    with SERVERS[name].start(tmp_path) as target:
        report = check(target, ignore=["tool-description"])
    # Only the servers that these tests write on an SDK have tools with no description.
    assert any(each.status == "ignored" for each in report.rules) == name.startswith("sdk")
    assert report.versions == versions
    assert [(each.severity, each.rule) for each in report.findings] == [each[:2] for each in expected]
    for finding, (_, _, words) in zip(report.findings, expected, strict=True):
        assert words in finding.text
        assert finding.version == report.checked[-1]
    assert report.transport == {None: "stdio", "/mcp": "streamable-http", "/sse": "http+sse"}[SERVERS[name].path]
    if report.transport == "stdio":
        assert report.exits_when_stdin_closes is (name != "time-sdk1.6")


def test_a_server_on_the_typescript_sdk_passes_in_ci(tmp_path):
    server = Stdio(*SERVERS["filesystem"].command)
    with Command(tmp_path) as mcpdial:
        words = ("check", server, "--protocol-version", ALL[1], "--json")
        assert mcpdial(*words).json["warnings"] == 1
        assert not mcpdial(*words, "--strict", status=1).json["ok"]
        assert mcpdial(*words, "--strict", "--ignore", "invalid-request").json["findings"] == []
