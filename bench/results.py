"""What the benchmark's server answers. It finds a few words in a request, and pastes them into ready-made bytes."""

import base64
import functools
import json
import random
import re

ID = re.compile(rb'"id":\s*("[^"]*"|\d+)')
METHOD = re.compile(rb'"method":\s*"([^"]*)"')
TOKEN = re.compile(rb'"progressToken":\s*("[^"]*"|\d+)')
# Each request says what it wants by a word and a number: in its first argument, its URI or its cursor.
WISH = re.compile(rb'"(?:arguments":\s*\{"|uri":\s*"bench://|cursor":\s*")([a-z]+)\D+(\d+)')
HINTS = {"ttlMs": 0, "cacheScope": "private"}
CAPABILITIES = {"tools": {}, "resources": {"subscribe": True}, "logging": {}}
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
INFO = {"name": "bench", "version": "1"}
PAGE = 100
NAME = 'The "{}th"\ncafé'
# As a log or a source file has them: short lines, quotes, tabs and backslashes.
TEXT = 'def greet(name):\n\t"""Say hello, as C:\\Users\\notes.txt asks."""\n\treturn f"Hello, {name}!"\n\nAll work.\n'


def encoded(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def repeated(text, size):
    return (text * (size // len(text) + 1))[:size]


def noise(size):
    return base64.b64encode(random.Random(0).randbytes(size)).decode()


def schema(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def tools(count):
    number, text = {"type": "integer"}, {"type": "string"}
    row = schema(id=number, name=text, score={"type": "number"}, active={"type": "boolean"})
    own = [
        {"name": "double", "inputSchema": schema(n=number)},
        {"name": "make", "inputSchema": {"type": "object"}},
        {
            "name": "rows",
            "inputSchema": schema(rows=number),
            "outputSchema": schema(rows={"type": "array", "items": row}),
        },
    ]
    search = schema(
        query=text | {"description": "What to look for"},
        limit=number | {"minimum": 1, "maximum": 100},
        order=text | {"enum": ["newest", "oldest", "best"]},
    )
    about = 'Search collection {} for the records that match a query, best first.\n\nPut "quotes" around a phrase.'
    return own + [
        {"name": f"search_{n}", "description": about.format(n), "inputSchema": search} for n in range(count - len(own))
    ]


def said(text):
    return {"content": [{"type": "text", "text": text}]}


class Answers:
    """`listed` is how many tools or resources there are."""

    def __init__(self, listed, is_legacy, announces=False):
        self._listed, self._is_legacy = listed, is_legacy
        self._capabilities = CAPABILITIES | ({"tools": {"listChanged": True}} if announces else {})
        usual = {"resultType": "complete"} | ({} if is_legacy else {"_meta": {SERVER_INFO: INFO}})
        self._result = functools.cache(lambda *key: encoded(usual | self._build(*key)))

    def to(self, request):
        """The messages for a request, each as a list of pieces."""
        ends = request if len(request) < 2000 else request[:1000] + request[-1000:]
        found = ID.search(ends)
        if found is None:
            return []
        request_id, method, wish = found[1], METHOD.search(ends)[1], WISH.search(ends)
        word, number = (wish[1], int(wish[2])) if wish else (None, 0)
        if method == b"server/discover" and self._is_legacy:
            return [[b'{"jsonrpc":"2.0","id":%b,"error":{"code":-32601,"message":"Method not found"}}' % request_id]]
        if method == b"subscriptions/listen":
            agreed = b'"notifications":{"toolsListChanged":true},"_meta":{"io.modelcontextprotocol/subscriptionId":%b}'
            return [note(b"subscriptions/acknowledged", agreed % request_id)]
        if word == b"ask" and b'"inputResponses"' in request:
            word = b"n"
        before = []
        if word == b"steps":
            before = steps(TOKEN.search(request)[1], number)
        elif word == b"logs":
            before = [note(b"message", b'"level":"info","data":"Another line of the log"')] * number
        return [*before, [b'{"jsonrpc":"2.0","id":%b,"result":' % request_id, self._result(method, word, number), b"}"]]

    def _build(self, method, word, number):
        match method, word:
            case b"server/discover", _:
                return {"supportedVersions": ["2026-07-28"], "capabilities": self._capabilities} | HINTS
            case b"initialize", _:
                return {"protocolVersion": "2025-11-25", "capabilities": self._capabilities, "serverInfo": INFO}
            case b"tools/list", _:
                return {"tools": tools(self._listed)} | HINTS
            case b"resources/list", _:
                page = [{"uri": f"file:///notes/{n}.md", "name": f"Note {n}"} for n in range(number, number + PAGE)]
                more = {"nextCursor": f"from-{number + PAGE}"} if number + PAGE < self._listed else {}
                return {"resources": page} | more | HINTS
            case b"resources/read", _:
                return {"contents": [{"uri": "bench://blob", "blob": noise(number)}]} | HINTS
            case _, b"rows":
                rows = [{"id": n, "name": NAME.format(n), "score": n / 7, "active": n % 2 == 0} for n in range(number)]
                return said(encoded({"rows": rows}).decode()) | {"structuredContent": {"rows": rows}}
            case _, b"text":
                return said(repeated(TEXT, number))
            case _, b"prose":
                return said(repeated(TEXT + "It’s done — at last.\n", number))  # noqa: RUF001
            case _, b"unicode":
                return said(repeated('Größe, "размер"\n大きさ 📏 ', number))
            case _, b"ask":
                form = {"message": "Sure?", "requestedSchema": schema()}
                return {
                    "resultType": "input_required",
                    "inputRequests": {"q": {"method": "elicitation/create", "params": form}},
                }
        return said(str(2 * number))


def note(method, params):
    return [b'{"jsonrpc":"2.0","method":"notifications/%b","params":{%b}}' % (method, params)]


def steps(token, count):
    start = b'{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":%b,"progress":' % token
    return [[b'%b%d,"total":%d,"message":"Step %d"}}' % (start, n, count, n)] for n in range(1, count + 1)]
