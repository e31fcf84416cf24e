"""Starts replicated.py, and sends each request to the replica that a test names."""

import json
from contextlib import suppress

from mcpdial import Client, Http
from tests.server.callers import META, PATIENCE, PREFIX, HttpServer, call, encoded, initialize, listen, request
from tests.support import LEGACY, STATELESS, eventually

RUN = ("-W", "error", "-m", "tests.server.replicated", "PORT")
ASKING = META | {f"{PREFIX}clientCapabilities": {"elicitation": {}}}
TAKES_TASKS = {"elicitation": {}, "extensions": {f"{PREFIX}tasks": {}}}


def bearer(user):
    return {"Authorization": f"Bearer {user}", "Connection": "close"}


def accept(word):
    return {"action": "accept", "content": {"word": word}}


class Replica(HttpServer):
    def __init__(self, stack, folder, command=RUN, *, limits=None, port=None, **options):
        super().__init__(stack, folder, command, limits=limits, port=port, options=options)
        assert self.http("GET", path="/health").json()

    def send(self, message, user="ann"):
        return self.post(message, bearer(user))

    def call(self, tool, **arguments):
        return self.send(call(tool, **arguments)).answer()["result"]

    def listen(self, *uris):
        """Once it has been acknowledged."""
        (exchange := self.send(listen(*uris))).next()
        return exchange

    def round(self, arguments, asked=None, answer=None, user="ann"):
        """Of `ask`. `asked` is the result of the round before."""
        params = {"name": "ask", "arguments": arguments}
        if asked is not None:
            answers = dict.fromkeys(asked["inputRequests"], answer or accept("fig"))
            params |= {"requestState": asked["requestState"], "inputResponses": answers}
        return self.send(request("tools/call", meta=ASKING | {"progressToken": 1}, **params), user)

    def start_later(self, other, **arguments):
        """The id of a task that runs here, and that a round through the other replica has started."""
        params, meta = {"name": "later", "arguments": arguments}, META | {f"{PREFIX}clientCapabilities": TAKES_TASKS}
        asked = self.send(request("tools/call", meta=meta, **params)).answer()["result"]
        answers = dict.fromkeys(asked["inputRequests"], accept("fig"))
        params |= {"requestState": asked["requestState"], "inputResponses": answers}
        return other.send(request("tools/call", meta=meta, **params)).answer()["result"]["taskId"]

    def client(self, version=STATELESS, user="ann"):
        target = Http(f"http://127.0.0.1:{self.port}/mcp", headers=bearer(user))
        return Client(target, protocol_version=version, on_elicitation=lambda _: accept("fig"))

    def wait_for_store(self, state="up"):
        def has_it():
            with suppress(ConnectionError):
                return self.http("GET", path="/health").json()["store"] == state

        eventually(has_it, PATIENCE)

    def objects(self):
        return json.loads(self.call("objects")["content"][0]["text"])

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Session:
    """A legacy one."""

    def __init__(self, replica, user="ann", **handshake):
        message = initialize()
        message["params"] |= {"capabilities": {"elicitation": {}}} | handshake
        opening = replica.http("POST", encoded(message), bearer(user))
        assert "result" in opening.json()
        self.id, self.user = opening.response.headers["mcp-session-id"], user

    def http(self, replica, method, message=None, last_id=None):
        headers = {"Mcp-Session-Id": self.id, "MCP-Protocol-Version": LEGACY, "Last-Event-ID": last_id}
        return replica.http(method, message and encoded(message), headers | bearer(self.user))

    def post(self, replica, **message):
        return self.http(replica, "POST", {"jsonrpc": "2.0"} | message)

    def request(self, replica, method, **params):
        return self.post(replica, id="request", method=method, params=params)

    def call(self, replica, tool, id=1, **arguments):
        return self.http(replica, "POST", call(tool, id, legacy=True, progress=True, **arguments))

    def ping(self, replica):
        return self.request(replica, "ping").status

    def subscribe(self, replica, uri):
        assert self.request(replica, "resources/subscribe", uri=uri).json()["result"] == {}

    def get(self, replica, last_id=None):
        exchange = self.http(replica, "GET", last_id=last_id)
        assert exchange.status  # so it is open
        return exchange

    def delete(self, replica):
        return self.http(replica, "DELETE").status


def next_uri(exchange):
    return next(each["params"]["uri"] for each in exchange.messages() if "uri" in each.get("params", ()))
