"""Whatever a server puts in its answers, the check ends with a report or with one of the library's errors."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mcpdial import McpError
from mcpdial._checker import check
from tests.checker.correct import Correct
from tests.support import LEGACY, STATELESS

LISTS = {"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources"}
METHODS = [*LISTS, "server/discover", "initialize", "resources/read", "completion/complete", "prompts/get"]
MEMBERS = """name uri inputSchema outputSchema arguments type $ref $schema properties x-mcp-header capabilities tools
    nextCursor resultType ttlMs cacheScope _meta supportedVersions protocolVersion contents code message data
    required default enum const items anyOf $defs pattern patternProperties description"""

members = st.sampled_from(MEMBERS.split())
values = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, 10**30, "", "object", "array", "#", "\ud83d", STATELESS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(members, inner, max_size=4),
    max_leaves=8,
)
objects = st.dictionaries(members, values, max_size=5)


@settings(max_examples=60)
@given(
    version=st.sampled_from([STATELESS, LEGACY]),
    amendments=st.dictionaries(st.sampled_from(METHODS), objects, max_size=4),
    items=st.lists(objects | values, max_size=4),
    error=objects | values,
)
def test_any_answer(version, amendments, items, error):
    server = Correct("json", version)
    try:
        for method, member in LISTS.items():
            server.on(method, {member: items})
        for method, changes in amendments.items():
            server.amend(method, **changes)
        server.on("prompts/get", lambda request: request.answer({"jsonrpc": "2.0", "id": request.id, "error": error}))
        try:
            report = check(server.target)
        except McpError:
            assert amendments.keys() & {"server/discover", "initialize"}
        else:
            json.dumps(report.to_dict(), ensure_ascii=False).encode()
        assert "tools/call" not in server.methods
    finally:
        server.close()
