"""A scripted server that keeps every rule, so that a test can make it break exactly one."""

import base64

from tests.support.scripted import Scripted

META = "io.modelcontextprotocol/"
CACHEABLE = ("server/discover", "resources/read")


def tool(name, **members):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object", "properties": {}}, **members}


def decoded(header):
    is_encoded = header and header.startswith("=?base64?")
    return base64.b64decode(header[9:-2]).decode() if is_encoded else header


class Correct(Scripted):
    """`guards` look at each request first, and return the arguments of an error to refuse it with.

    `amend` changes the default result of a method, and `on` replaces it.
    """

    def __init__(self, transport, version):
        super().__init__(transport, version)
        self.decode, self.tools = decoded, [tool("echo")]
        self._amendments = {}
        self.guards = {"envelope": lambda request: request.message.get("jsonrpc", "2.0") != "2.0" and (-32600,)}
        if self.is_http:
            self.guards["origin"] = lambda request: "Origin" in request.headers and (-32600, "origin", None, 403)
        if self.is_stateless:
            self.guards |= {"headers": self._headers, "meta": self._meta, "version": self._version}
        elif self.is_http:
            self.guards["session"] = self._session

    def amend(self, method, **members):
        """A member that is given as `...` is left out."""
        self._amendments[method] = members

    def stamped(self, request, result):
        if self.is_stateless:
            identity = {META + "serverInfo": {"name": "correct", "version": "1"}}
            result = {"resultType": "complete", "_meta": identity} | result
            if request.method in CACHEABLE or request.method.endswith("/list"):
                result = {"ttlMs": 0, "cacheScope": "private"} | result
        result = result | self._amendments.get(request.method, {})
        return {name: value for name, value in result.items() if value is not ...}

    def _handle(self, request, handler):
        def guarded(request):
            is_checked = request.id is not None and request.method not in ("initialize", "response")
            for guard in list(self.guards.values()) if is_checked else ():
                if refusal := guard(request):
                    return request.error(*refusal) if len(refusal) == 4 else request.error(*refusal, status=400)
            result = handler(request) if callable(handler) else handler
            return self.stamped(request, result) if isinstance(result, dict) else None

        super()._handle(request, guarded)

    def _headers(self, request):
        if self.is_http:
            name = request.params.get("name") or request.params.get("uri")
            sent = [request.headers[each] for each in ("Mcp-Method", "MCP-Protocol-Version")]
            is_right = sent == [request.method, request.meta[META + "protocolVersion"]]
            return not (is_right and self.decode(request.headers["Mcp-Name"]) == name) and (-32020,)
        return None

    def _meta(self, request):
        return META + "clientCapabilities" not in request.meta and (-32602,)

    def _version(self, request):
        asked = request.meta[META + "protocolVersion"]
        return asked != self.version and (-32022, "version", {"supported": [self.version], "requested": asked})

    def _session(self, request):
        is_right = "Mcp-Session-Id" in request.headers and request.headers["MCP-Protocol-Version"] == self.version
        return not is_right and (-32600,)

    def default(self, request):
        match request.method:
            case "resources/list":
                return {"resources": [{"name": "note", "uri": "test://note"}]}
            case "resources/templates/list":
                return {"resourceTemplates": []}
            case "prompts/list":
                return {"prompts": [{"name": "review", "arguments": [{"name": "code"}]}]}
            case "completion/complete":
                return {"completion": {"values": []}}
            case "resources/read" if request.params["uri"] == "test://note":
                return {"contents": [{"uri": "test://note", "text": "A note."}]}
            case "resources/read":
                return request.error(-32602 if self.is_stateless else -32002)
            case "prompts/get":
                return request.error(-32602)
            case "DELETE":
                self.sessions.discard(request.headers["Mcp-Session-Id"])
                return request.http(204)
            case "mcpdial/no-such-method":
                return request.error(-32601, status=404 if self.is_stateless else 200)
        return super().default(request)
