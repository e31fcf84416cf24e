"""An authorization server, an MCP server behind it, and a person with a browser. They share no code with mcpdial.

Left alone they are strict: PKCE, exact redirect URIs, audiences, and refresh tokens that work once.
"""

import base64
import hashlib
import http.client
import json
import secrets
import threading
import time
from collections import defaultdict, deque
from types import SimpleNamespace
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from joserfc import jwk, jws

from tests.support import STATELESS
from tests.support.sockets import Listener

PROVIDER_METADATA = "/.well-known/oauth-authorization-server"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource/mcp"


def sha256(text):
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")


def verified(token, key=None):
    """The header and the claims of a JWT, and the thumbprint of the key that signed it."""
    header = json.loads(base64.urlsafe_b64decode(token.partition(".")[0] + "=="))
    registry = jws.JWSRegistry(algorithms=[header["alg"]])
    registry.max_header_length = 4096  # room for an RSA key
    key = key or jwk.import_key(header["jwk"])
    claims = json.loads(jws.deserialize_compact(token, key, registry=registry).payload)
    return header, claims, key.thumbprint()


class Site:
    """A handler gets a request, and returns a status, a body and perhaps headers."""

    def __init__(self, host="127.0.0.1", tls=None):
        self.requests, self.routes, self.faults = [], {}, []
        self.once = defaultdict(deque)
        self.nonce = None
        """If set, DPoP proofs must have it."""
        self._tls, self._proofs = tls, set()
        self._listener = Listener(self._accept)
        self.origin = f"{'https' if tls else 'http'}://{host}:{self._listener.port}"

    def seen(self, path):
        return [request for request in self.requests if request.path == path]

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def close(self):
        self._listener.close()
        assert not self.faults

    def _accept(self, connection, reader):
        if self._tls is None:
            return self._serve(connection, reader)
        with self._tls.wrap_socket(connection.dup(), server_side=True) as secure, secure.makefile("rb") as reader:
            return self._serve(secure, reader)

    def _serve(self, connection, reader):
        while start := reader.readline():
            verb, address, _ = start.decode().split()
            headers = http.client.parse_headers(reader)
            body = reader.read(int(headers.get("Content-Length", 0))).decode()
            path, _, query = address.partition("?")
            fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or query))
            self.requests.append(request := SimpleNamespace(verb=verb, path=path, headers=headers, fields=fields))
            handler = self.once[path].popleft() if self.once[path] else self.routes.get(path, (404, "Not found"))
            try:
                status, content, *extra = handler(request) if callable(handler) else handler
            except Exception as fault:
                self.faults.append(fault)
                return
            content = (content if isinstance(content, str) else json.dumps(content)).encode()
            head = {"Content-Type": "application/json", "Content-Length": len(content), **(extra[0] if extra else {})}
            lines = [f"HTTP/1.1 {status} Status", *(f"{name}: {value}" for name, value in head.items()), "", ""]
            connection.sendall("\r\n".join(lines).encode() + content)

    def check_proof(self, request, token=None):
        """The thumbprint of the request's DPoP key, and whether its nonce will do."""
        header, claims, thumbprint = verified(request.headers["DPoP"])
        assert header["typ"] == "dpop+jwt" and "d" not in header["jwk"]
        assert (claims["htm"], claims["htu"]) == (request.verb, self.origin + request.path)
        assert claims.get("ath") == (token and sha256(token))
        assert claims["jti"] not in self._proofs
        self._proofs.add(claims["jti"])
        return thumbprint, self.nonce in (None, claims.get("nonce"))


class Provider(Site):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.issuer = self.origin
        self.life = 3600
        self.clients, self.codes, self.access_tokens, self.refresh_tokens = {}, {}, {}, {}
        self.assertions = set()
        self.reuses = 0
        self._lock = threading.Lock()
        self.metadata = {
            "authorization_endpoint": f"{self.origin}/authorize",
            "token_endpoint": f"{self.origin}/token",
            "registration_endpoint": f"{self.origin}/register",
            "revocation_endpoint": f"{self.origin}/revoke",
            "code_challenge_methods_supported": ["S256"],
            "authorization_response_iss_parameter_supported": True,
        }
        self.routes = {
            PROVIDER_METADATA: lambda _: (200, {"issuer": self.issuer, **self.metadata}),
            "/register": self.register,
            "/authorize": self.authorize,
            "/token": self.token,
            "/revoke": self.revoke,
        }

    def grants(self, kind=None):
        kinds = [request.fields["grant_type"] for request in self.seen("/token")]
        return kinds if kind is None else kinds.count(kind)

    def register(self, request):
        self.clients[name := f"client-{secrets.token_hex(4)}"] = {"scope": ""} | request.fields
        return 201, {"client_id": name, **request.fields}

    def authorize(self, request, **answer):
        query = request.fields
        client = self.clients.get(query["client_id"])
        if client is None or query["redirect_uri"] not in client.get("redirect_uris", [query["redirect_uri"]]):
            return 400, "No such client"
        if not set(query.get("scope", "").split()) <= set(client.get("scope", query.get("scope", "")).split()):
            answer["error"] = "invalid_scope"
        self.codes[code := secrets.token_hex(8)] = query
        answer = {"code": code, "state": query["state"], "iss": self.issuer} | answer
        answer = {name: value for name, value in answer.items() if value is not None}
        return 302, "", {"Location": f"{query['redirect_uri']}?{urlencode(answer)}"}

    def _is_known_client(self, request):
        form = request.fields
        name, secret = form.get("client_id"), form.get("client_secret")
        if basic := request.headers.get("Authorization"):
            name, secret = map(unquote, base64.b64decode(basic.removeprefix("Basic ")).decode().split(":"))
        client = self.clients.get(name)
        if client and "key" in client:
            if "client_assertion" not in form:
                return False
            claims = verified(form["client_assertion"], client["key"])[1]
            return (claims["iss"], claims["sub"], claims["aud"]) == (name, name, client.get("aud", self.issuer))
        return client is not None and client.get("secret") == secret

    def token(self, request):
        form, thumbprint = request.fields, None
        if not (self._is_known_client(request) or ("assertion" in form and "client_id" not in form)):
            return 401, {"error": "invalid_client"}
        if "DPoP" in request.headers:
            thumbprint, has_nonce = self.check_proof(request)
            if not has_nonce:
                return 400, {"error": "use_dpop_nonce"}, {"DPoP-Nonce": self.nonce}
        with self._lock:
            grant = self._grant(form, thumbprint)
            if grant is None:
                return 400, {"error": "invalid_grant"}
            access, refresh = f"access-{secrets.token_hex(8)}", f"refresh-{secrets.token_hex(8)}"
            self.access_tokens[access] = grant | {"dpop_jkt": thumbprint, "expires": time.time() + self.life}
            self.refresh_tokens[refresh] = grant | {"dpop_jkt": thumbprint}
        kind = "DPoP" if thumbprint else "bearer"
        return 200, {"access_token": access, "token_type": kind, "expires_in": self.life, "refresh_token": refresh}

    def revoke(self, request):
        if not self._is_known_client(request):
            return 401, {"error": "invalid_client"}
        tokens = {"access_token": self.access_tokens, "refresh_token": self.refresh_tokens}
        tokens[request.fields["token_type_hint"]].pop(request.fields["token"], None)
        return 200, ""

    def _grant(self, form, thumbprint):
        match form["grant_type"]:
            case "authorization_code":
                if (grant := self.codes.pop(form["code"], None)) is None:
                    return None
                assert (grant["code_challenge"], grant["code_challenge_method"]) == (
                    sha256(form["code_verifier"]),
                    "S256",
                )
                assert grant["redirect_uri"] == form["redirect_uri"]
            case "refresh_token":
                grant = self.refresh_tokens.pop(form["refresh_token"], None)
                if grant is None:  # a token that is used twice may be stolen, so the whole login ends
                    self.reuses += 1
                    self.refresh_tokens.clear()
                    return None
            case "client_credentials":
                return form
            case _:
                return form if form.get("assertion", form.get("subject_token")) in self.assertions else None
        assert (grant.get("resource"), grant.get("dpop_jkt")) == (form.get("resource"), thumbprint)
        return grant


class Protected(Site):
    """A tool's name is the scope that it needs, except for `echo`. Every tool returns the token that it got."""

    def __init__(self, provider, version=STATELESS, **options):
        super().__init__(**options)
        self.provider, self.version = provider, version
        self.url = f"{self.origin}/mcp"
        self.metadata = {}
        self.challenge = f'Bearer resource_metadata="{self.origin}{RESOURCE_METADATA}"'
        self.routes = {RESOURCE_METADATA: self._describe, "/mcp": self.guard}

    def _describe(self, request):
        return 200, {"resource": self.url, "authorization_servers": [self.provider.issuer], **self.metadata}

    def guard(self, request):
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        grant = self.provider.access_tokens.get(token)
        if grant is None or grant["expires"] < time.time() or grant.get("resource", self.url) != self.url:
            return 401, {"error": "invalid_token"}, {"WWW-Authenticate": self.challenge}
        assert scheme == ("DPoP" if grant.get("dpop_jkt") else "Bearer")
        if scheme == "DPoP":
            thumbprint, has_nonce = self.check_proof(request, token)
            assert thumbprint == grant["dpop_jkt"]
            if not has_nonce:
                return 401, "", {"WWW-Authenticate": 'DPoP error="use_dpop_nonce"', "DPoP-Nonce": self.nonce}
        needed = request.fields.get("params", {}).get("name", "echo")
        if needed not in ("echo", *grant.get("scope", "").split()):
            return 403, "", {"WWW-Authenticate": f'{self.challenge}, error="insufficient_scope", scope="{needed}"'}
        return self.answer(request)

    def answer(self, request):
        method, about = request.fields.get("method"), {"capabilities": {"tools": {}}}
        if "id" not in request.fields:
            return 405 if request.verb == "GET" else 202, ""
        results = {
            "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}], "ttlMs": 60_000},
            "tools/call": {"content": [{"type": "text", "text": request.headers.get("Authorization", "nobody")}]},
        }
        if self.version == STATELESS:
            results["server/discover"] = about | {"supportedVersions": [STATELESS]}
        else:
            results["initialize"] = about | {"protocolVersion": self.version}
        outcome = {"result": results[method]} if method in results else {"error": {"code": -32601, "message": "No"}}
        headers = {"Mcp-Session-Id": "the-session-1"} if method == "initialize" else {}
        return 200, {"jsonrpc": "2.0", "id": request.fields["id"], **outcome}, headers


def get(url):
    parts = urlsplit(url)
    assert parts.hostname in ("127.0.0.1", "localhost"), url
    connection = http.client.HTTPConnection(parts.netloc, timeout=20)
    try:
        connection.request("GET", f"{parts.path}?{parts.query}")
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, location=response.headers["Location"], body=response.read())
    finally:
        connection.close()


def approve(page):
    """The address that the provider sends the person back to."""
    return get(page).location


class Person:
    """Stands in for `webbrowser.open`. While `is_present`, they approve each page at once."""

    def __init__(self):
        self.pages = []
        self.is_present = True

    def __call__(self, page):
        self.pages.append(page)
        if self.is_present:
            get(approve(page))
        return True

    @property
    def queries(self):
        return [dict(parse_qsl(urlsplit(page).query)) for page in self.pages]
