"""An issuer of tokens, and a server in a thread to show them to. The issuer shares no code with mcpdial."""

import json
import re
import time
from contextlib import closing
from functools import cache, partial

import pytest
from joserfc import jwk, jws

from mcpdial.server import Context, Server, User
from mcpdial.server.http import runner
from tests.auth.fakes import Site
from tests.support import LEGACY

from .callers import HttpServer, Session, call, encoded, initialize, request, text_of

WELL_KNOWN = "/.well-known/oauth-protected-resource"


@cache
def key(name, kind="EC", size="P-256"):
    return jwk.generate_key(kind, size, {"kid": name})


def signed(claims, key, algorithm="ES256", **header):
    header = {name: each for name, each in ({"alg": algorithm, "kid": key.kid} | header).items() if each is not None}
    registry = jws.JWSRegistry(algorithms=[algorithm], strict_check_header=False)
    return jws.serialize_compact(header, json.dumps(claims), key, registry=registry)


class Issuer(Site):
    """It publishes `keys`, and answers introspection from `opaque`."""

    def __init__(self, path="", **options):
        super().__init__(**options)
        self.url, self.keys, self.opaque = self.origin + path, [key("first").as_dict(private=False)], {}
        self.metadata = {"issuer": self.url, "jwks_uri": f"{self.origin}/keys"}
        self.metadata["introspection_endpoint"] = f"{self.origin}/introspect"
        self.routes = {
            f"{path.rstrip('/')}/.well-known/openid-configuration": lambda _: (200, self.metadata),
            "/keys": lambda _: (200, {"keys": self.keys}),
            "/introspect": lambda request: (200, self.opaque.get(request.fields["token"], {"active": False})),
        }

    def claims(self, audience, **changes):
        claims = {"iss": self.url, "aud": audience, "sub": "ann", "iat": int(time.time()), "exp": time.time() + 3600}
        return {name: each for name, each in (claims | changes).items() if each is not None}

    def token(self, audience, key_name="first", **changes):
        return signed(self.claims(audience, **changes), key(key_name))

    @property
    def fetches(self):
        return len(self.seen("/keys"))


@pytest.fixture(name="issuer")
def issuer_fixture(servers):
    return servers.enter_context(closing(Issuer()))


async def by_name(token):
    """A token such as `ann+read+write`, or `ann@1800000000.5` for one that expires."""
    name, *scopes = token.partition("@")[0].split("+")
    return None if name == "wrong" else User(name, scopes, expires_at=float(token.partition("@")[2] or 0) or None)


def bearer(token):
    return {"Authorization": token and f"Bearer {token}"}


def challenge(exchange):
    scheme, _, rest = exchange.response.headers["www-authenticate"].partition(" ")
    assert scheme == "Bearer"
    return dict(re.findall(r'(\w+)="([^"]*)"', rest))


class Served(HttpServer):
    """Has the tool `whoami`. `around` may put the server into an application, and `path` is then its place there."""

    def __init__(self, stack, *, path="/mcp", around=lambda server: server, **options):
        listener = stack.enter_context(runner.listen("127.0.0.1", 0))
        self.stack, self.port, self.path = stack, listener.getsockname()[1], path
        self.origin = f"http://127.0.0.1:{self.port}"
        self.url = self.origin + path
        self.server = server = Server("shop", **{"url": self.url} | options)

        @server.tool
        async def whoami(context: Context) -> str:
            return " ".join([context.user.id, *sorted(context.user.scopes)]) if context.user else "nobody"

        stack.enter_context(server._host.in_thread(partial(runner.serve, around(server), listener)))

    def ask(self, token, method, **params):
        name = {"Mcp-Name": params["uri"]} if "uri" in params else {}
        return self.post(request(method, **params), bearer(token) | name)

    def use(self, token, tool="whoami", **arguments):
        return self.post(call(tool, **arguments), bearer(token))

    def who(self, token):
        """The user and their scopes, or the status and the reason of the refusal."""
        answer = (exchange := self.use(token)).answer()
        return text_of(answer) if exchange.status == 200 else (exchange.status, answer["error"]["message"])

    def session(self, token, version=LEGACY):
        return SessionOf(self, token, version)


class SessionOf(Session):
    def __init__(self, server, token, version):
        self._server, opening = server, server.http("POST", encoded(initialize(version)), bearer(token))
        self.headers = {"Mcp-Session-Id": opening.response.headers["mcp-session-id"], **bearer(token)}

    def using(self, token):
        self.headers |= bearer(token)
        return self

    def ask(self, method, **params):
        return self.post(request(method, meta={}, **params))


@pytest.fixture(name="served")
def served_fixture(servers):
    return partial(Served, servers)
