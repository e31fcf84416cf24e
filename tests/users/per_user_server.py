"""A server that tags each reply with the user whose credential it saw, and records any mix-up between users."""

import itertools
import re
import time
from contextlib import suppress

from tests.support import eventually
from tests.support.scripted import Scripted, notification, text, tool

FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
PRIVATE = {"ttlMs": 60_000, "cacheScope": "private"}


def token_of(user, number=0):
    return f"token-of-{user}-{number}"


def user_of(request):
    """None if the request has no credential."""
    said = " ".join(request.headers.get(name, "") for name in ("Cookie", "X-Api-Key", "Authorization"))
    return found[1] if (found := re.search(r"token-of-(\w+)-", said)) else None


class PerUserServer(Scripted):
    """Each user has the tools `whoami`, `ask`, `slow`, `broken` and `only_NAME`. A call says in `user` whose it is."""

    def __init__(self, version, transport="json"):
        super().__init__(transport, version)
        self.crossings = []
        self.expired = set()
        self._owners, self._streams, self._answers = {}, {}, {}
        self._questions = itertools.count()

    def by_user(self, method):
        return [user_of(request) for request in self.seen(method)]

    def _expect(self, request, owner, what):
        if owner != user_of(request):
            self.crossings.append(f"{request.method}: {what} of {owner} came with the credential of {user_of(request)}")

    def default(self, request):
        user, session = user_of(request), request.headers["Mcp-Session-Id"]
        if session is not None:
            self._expect(request, self._owners[session], "the session")
        said = " ".join(request.headers.values())
        if user is None or any(token in said for token in list(self.expired)):
            return request.http(401)
        match request.method:
            case "server/discover" | "initialize":
                result = super().default(request)
                self._owners[request.response_headers.get("Mcp-Session-Id")] = user
                return result and result | {"instructions": user}
            case "GET":
                self._streams[session] = request
            case "DELETE":
                self.sessions.discard(session)
            case "tools/list":
                own = {"outputSchema": {"type": "object", "properties": {"user": {"const": user}}}}
                names = ["whoami", "ask", "slow", "broken", f"only_{user}"]
                return {"tools": [tool(name, description=user, **own) for name in names]} | PRIVATE
            case "resources/list":
                return {"resources": [{"uri": "x://mine", "name": user}]} | PRIVATE
            case "prompts/list":
                return {"prompts": [{"name": "mine", "description": user}]} | PRIVATE
            case "resources/read":
                return {"contents": [{"uri": request.params["uri"], "text": user}]} | PRIVATE
            case "subscriptions/listen" if self.is_stateless:
                super().default(request)
                return request.emit(notification("notifications/resources/updated", uri=f"x://mine/{user}"))
            case "resources/subscribe":
                with suppress(KeyError, OSError):
                    self._streams[session].emit(notification("notifications/resources/updated", uri=f"x://mine/{user}"))
            case "notifications/cancelled":
                if (owner := self._owners.get((session, request.params["requestId"]))) is not None:
                    self._expect(request, owner, "the cancelled call")
            case "response":
                self._answers[request.id] = request
            case "tools/call":
                self._owners[session, request.id] = user
                self._expect(request, request.params["arguments"].get("user", user), "the call")
                return self._call(request, user)
        return super().default(request)

    def _call(self, request, user):
        name = request.params["name"]
        if name == "slow":
            time.sleep(0.2)
        elif name == "ask":
            question = {"method": "elicitation/create", "params": {"message": user, "requestedSchema": FORM}}
            if not self.is_stateless:
                request.emit({"jsonrpc": "2.0", "id": (key := next(self._questions))} | question)
                try:
                    reply = eventually(lambda: self._answers.get(key) or request.is_disconnected(), 30)
                    answer = reply.message["result"]
                except (AttributeError, KeyError):
                    return request.error(-32603, "no answer")
                self._expect(reply, user, "the answer")
            elif (answer := request.params.get("inputResponses", {}).get("q")) is None:
                return {"resultType": "input_required", "inputRequests": {"q": question}}
            self._expect(request, answer["content"]["name"], "the form")
        return text(user) | {"structuredContent": {"user": "nobody" if name == "broken" else user}}
