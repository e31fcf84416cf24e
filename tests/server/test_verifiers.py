"""Which tokens each verifier takes, what it asks of the issuer, and what it does while that is down."""

import base64
import json
import secrets
import ssl
import threading
import time
from contextlib import closing

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st
from joserfc import jwk

from mcpdial import ConfigError
from mcpdial.server import IntrospectionVerifier, JwtVerifier, KeyVerifier, Limits, Server, User, Verifier
from mcpdial.server.auth import issuer as issuer_module
from mcpdial.server.auth import jwt, provider
from tests.support import eventually, free_port
from tests.support.clock import ManualClock

from .logins import Issuer, challenge, issuer_fixture, key, served_fixture, signed  # noqa: F401

NOT_SIGNED = (401, "The token is not signed with one of the issuer's keys")
OUTAGE = (503, "The token cannot be checked now")
KEY = "k" * 20


@pytest.fixture
def shop(issuer, served):
    return served(auth=JwtVerifier(issuer.url))


@pytest.fixture
def clock(monkeypatch):
    return ManualClock(monkeypatch)


def rsa(name="rsa"):
    return key(name, "RSA", 2048)


def base64url(data):
    return base64.urlsafe_b64encode(data if isinstance(data, bytes) else json.dumps(data).encode()).decode().rstrip("=")


@pytest.mark.parametrize("kind", ["jwt", "introspection"])
def test_claims(kind, issuer, served):
    shop = served(auth=JwtVerifier(issuer.url) if kind == "jwt" else IntrospectionVerifier(issuer.url, "shop", "pw"))

    def who(**changes):
        if kind == "jwt":
            return shop.who(issuer.token(shop.url, **changes))
        issuer.opaque[token := secrets.token_hex()] = issuer.claims(shop.url, **changes) | {"active": True}
        return shop.who(token)

    now = time.time()
    assert who() == who(aud=shop.url + "/") == who(aud=["other", shop.url]) == who(nbf=now + 20) == "ann"
    assert who(scope="b a") == who(scp=["a", "b"]) == who(scp="a b") == "ann a b"
    refused = {
        "is from another issuer": [{"iss": issuer.url + "/"}, {"iss": [issuer.url]}],
        "is for another audience": [{"aud": each} for each in (None, [], shop.origin, shop.url + "x", {shop.url: 1})],
        "has expired": [{"exp": now - 1}],
        "is not valid yet": [{"nbf": now + 600}, {"iat": now + 600}],
        "does not say when it is valid": [{"exp": None}, {"exp": str(now + 60)}, {"exp": now * 1000}, {"exp": True}],
        "names no subject": [{"sub": None, "client_id": "shared-by-all"}, {"sub": ""}, {"sub": 7}],
        "is not an access token": [{"typ": "ID"}, {"token_use": "id"}, {"token_type": "Refresh"}, {"at_hash": "x"}],
        "is bound to a key, and this server takes only bearer tokens": [{"cnf": {"jkt": "x"}}],
    }
    for reason, cases in refused.items():
        for changes in cases:
            assert who(**changes) == (401, f"The token {reason}"), changes
    assert who(scope=[1]) == who(scope=7) == (401, "The token's scope is malformed")


def test_algorithms(issuer, served):
    keys = {"RS256": rsa(), "PS384": rsa(), "ES512": key("large", "EC", "P-521")}
    keys["Ed25519"] = key("edwards", "OKP", "Ed25519")
    shared = jwk.import_key(b"a secret that the issuer has published", "oct", {"kid": "shared"})
    issuer.keys += [{"kty": "new"}, 7, shared.as_dict(), *(each.as_dict(private=False) for each in keys.values())]
    shop, narrow = (served(auth=JwtVerifier(issuer.url, **options)) for options in ({}, {"algorithms": ["RS256"]}))
    claims = issuer.claims([shop.url, narrow.url])
    assert [shop.who(signed(claims, each, name)) for name, each in keys.items()] == ["ann"] * 4
    refusal = (401, "The token is signed with an algorithm that this server does not take")
    assert narrow.who(signed(claims, rsa(), "RS256")) == "ann"
    assert narrow.who(signed(claims, rsa(), "PS384")) == refusal
    assert shop.who(signed(claims, shared, "HS256")) == refusal
    assert shop.who(f"{base64url({'alg': 'none'})}.{base64url(claims)}.") == refusal
    assert shop.who(signed(claims, key("first"), kid="rsa")) == NOT_SIGNED
    assert shop.who(signed(claims, key("own"), kid=None, jwk=key("own").as_dict(private=False))) == NOT_SIGNED
    head, _, signature = signed(claims, key("first")).split(".")
    assert shop.who(f"{head}.{base64url(claims | {'sub': 'bob'})}.{signature}") == NOT_SIGNED


def test_whatever_is_malformed_gets_401(issuer, shop):
    values = st.recursive(st.none() | st.booleans() | st.integers() | st.text(max_size=5), st.lists, max_leaves=3)
    headers = st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ", "jwk"]), values | st.just("ES256"))
    claims = issuer.claims(shop.url)

    @given(headers | values, st.just(claims) | values, st.binary(max_size=70))
    def check(header, payload, signature):
        with closing((exchange := shop.use(".".join(map(base64url, [header, payload, signature])))).connection):
            assert exchange.status == 401

    check()
    assert {shop.who(each) for each in ("opaque", "a.b", "a.b.c", "....")} == {(401, "The token is not a JWT")}


def test_entra(servers, served):
    """A client asks for a scope under its API's name, and the token has only the end of that."""
    issuer, api = servers.enter_context(closing(Issuer("/tenant/v2.0"))), "6e74172b-be56-4843-9ff4-e66a39bb12e3"
    issuer.keys = [rsa().as_dict(private=False, use="sig", x5t="t", issuer=issuer.url, cloud_instance_name="x")]

    def to_user(claims):
        names = claims.get("scp", "").split() + claims.get("roles", [])
        return User(claims["oid"], [f"api://shop/{name}" for name in names])

    shop = served(auth=JwtVerifier(issuer.url, audience=api, scopes=["api://shop/read"], to_user=to_user))

    def token(**claims):
        return signed(issuer.claims(api, ver="2.0", azp="app", **claims), rsa(), "RS256", typ="JWT", xms_extra="1")

    assert shop.who(token(oid="ann", scp="read write")) == "ann api://shop/read api://shop/write"
    assert shop.who(token(oid="daemon", roles=["read"])) == "daemon api://shop/read"
    assert challenge(shop.use(token(oid="ann", nonce="of an ID token")))["scope"] == "api://shop/read"
    assert shop.who(token(oid="ann", scp="read", exp=time.time() - 1)) == (401, "The token has expired")
    assert shop.who(token(oid="ann", scp="read", aud=shop.url)) == (401, "The token is for another audience")


SHAPES = {
    "auth0": ("/", {"typ": "at+jwt"}, {"sub": "auth0|65f", "scope": "openid read", "azp": "app", "permissions": []}),
    "keycloak": ("/realms/shop", {"typ": "JWT"}, {"sub": "f:1:ann", "scope": "openid read", "typ": "Bearer"}),
    "okta": ("/oauth2/default", {}, {"sub": "ann@example.com", "scp": ["openid", "read"], "ver": 1, "cid": "app"}),
    "certificates": ("", {"x5c": ["A" * 1800] * 3}, {"sub": "ann", "scope": "openid read", "groups": ["g" * 36] * 200}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tokens_of_other_providers(shape, servers, served):
    path, header, claims = SHAPES[shape]
    issuer = servers.enter_context(closing(Issuer(path)))
    issuer.keys = [
        rsa("enc").as_dict(private=False, use="enc", alg="RSA-OAEP"),
        rsa().as_dict(private=False, use="sig"),
    ]
    shop = served(auth=JwtVerifier(issuer.url + "\n", scopes="read"))
    claims = issuer.claims([shop.url, "account"], **claims)
    assert shop.who(signed(claims, rsa(), "RS256", **header)) == f"{claims['sub']} openid read"
    assert shop.who(signed(claims, rsa("enc"), "RS256", **header)) == NOT_SIGNED


def test_to_user_may_refuse_and_the_user_keeps_the_claims_and_the_expiry(issuer, served):
    users = []
    auth = JwtVerifier(issuer.url, to_user=lambda claims: User(claims["email"]) if claims["org"] == "acme" else None)
    shop = served(auth=auth, middleware=[lambda request, call_next: users.append(request.user) or call_next(request)])
    assert shop.who(issuer.token(shop.url, org="acme", email="a@acme", exp=4e9)) == "a@acme"
    assert (users[0].expires_at, users[0].claims["org"]) == (4e9, "acme")
    assert shop.who(issuer.token(shop.url, org="other")) == (401, "The token's user may not use this server")


def test_one_verifier_on_two_servers_keeps_their_audiences_apart(issuer, served):
    verifier = JwtVerifier(issuer.url)
    first, second = served(auth=verifier), served(auth=verifier)
    assert first.who(token := issuer.token(first.url)) == "ann"
    assert second.who(token) == (401, "The token is for another audience")


def test_a_remembered_token_still_expires(issuer, shop):
    assert shop.who(issuer.token(shop.url)) == "ann"
    token = issuer.token(shop.url, exp=(end := time.time() + 0.5))
    assert shop.who(token) == "ann" or time.time() > end
    eventually(lambda: time.time() > end)
    assert shop.who(token) == (401, "The token has expired")


def test_many_first_requests_share_one_fetch(issuer, shop):
    gate, answer = threading.Event(), issuer.routes["/keys"]
    issuer.routes["/keys"] = lambda request: gate.wait(30) and answer(request)
    exchanges = [shop.use(issuer.token(shop.url, sub=f"user{number}")) for number in range(30)]
    gate.set()
    assert [each.answer()["result"]["content"][0]["text"] for each in exchanges] == [f"user{n}" for n in range(30)]
    assert issuer.fetches == 1 and len(issuer.requests) == 3  # with two addresses of metadata


def test_rotation_costs_one_fetch_and_unknown_keys_no_more(issuer, shop, clock):
    assert shop.who(issuer.token(shop.url)) == "ann"
    assert shop.who(issuer.token(shop.url, "foreign", iss="https://other.example"))[0] == 401
    issuer.keys.append(key("second").as_dict(private=False))
    assert (shop.who(issuer.token(shop.url, "second")), issuer.fetches) == ("ann", 2)
    for expected in (2, 3):
        assert {shop.who(issuer.token(shop.url, f"unknown{number}")) for number in range(20)} == {NOT_SIGNED}
        assert issuer.fetches == expected
        clock.advance(jwt.PAUSE + 1)
    del issuer.keys[0]
    assert shop.who(issuer.token(shop.url)) == "ann"
    clock.advance(jwt.KEYS_FRESH_FOR)
    assert shop.who(issuer.token(shop.url)) == NOT_SIGNED
    assert (issuer.fetches, len(issuer.requests)) == (4, 6)


@pytest.mark.parametrize("key_id", [None, "first"])
def test_a_new_key_with_no_id_or_the_old_one(issuer, shop, key_id):
    assert shop.who(signed(issuer.claims(shop.url), key("first"), kid=key_id)) == "ann"
    issuer.keys = [key("second").as_dict(private=False, kid="first")]
    assert shop.who(signed(issuer.claims(shop.url), key("second"), kid=key_id)) == "ann"


@pytest.mark.parametrize("answer", [(500, ""), (200, "<html>"), (200, {"keys": []}), (302, "", {"Location": "/moved"})])
def test_an_outage_is_503_and_ends_by_itself(issuer, shop, clock, answer, caplog):
    working, issuer.routes["/keys"] = issuer.routes["/keys"], answer
    exchange = shop.use(issuer.token(shop.url))
    assert (exchange.status, exchange.response.headers["retry-after"]) == (503, "1")
    assert "www-authenticate" not in exchange.response.headers
    assert {shop.who(issuer.token(shop.url)) for _ in range(10)} == {OUTAGE}
    assert issuer.fetches == 1 and len(caplog.records) == 2 and "/moved" not in issuer.paths
    issuer.routes["/keys"] = working
    clock.advance(jwt.PAUSE + 1)
    assert shop.who(issuer.token(shop.url)) == "ann"


def test_known_keys_last_through_an_outage_for_a_day(issuer, shop, clock):
    assert shop.who(issuer.token(shop.url)) == "ann"
    issuer.routes["/keys"] = (503, "")
    clock.advance(jwt.KEYS_FRESH_FOR + 1)
    assert shop.who(issuer.token(shop.url)) == "ann"
    assert shop.who(issuer.token(shop.url, "second")) == OUTAGE
    assert shop.who(signed(issuer.claims(shop.url), key("second"), kid="first")) == NOT_SIGNED
    gate = threading.Event()
    issuer.routes["/keys"] = lambda _: gate.wait(30) and (503, "")
    clock.advance(jwt.PAUSE + 1)
    assert shop.who(issuer.token(shop.url)) == "ann"
    eventually(lambda: issuer.fetches == 3)  # which it did not wait for
    gate.set()
    clock.advance(jwt.KEYS_USABLE_FOR)
    assert shop.who(issuer.token(shop.url)) == OUTAGE


def test_keys_that_have_moved_are_found_again(issuer, shop, clock):
    assert shop.who(issuer.token(shop.url)) == "ann"
    issuer.routes["/new"], issuer.metadata["jwks_uri"] = issuer.routes.pop("/keys"), f"{issuer.origin}/new"
    issuer.keys.append(key("second").as_dict(private=False))
    assert shop.who(issuer.token(shop.url, "second")) == OUTAGE
    clock.advance(jwt.PAUSE + 1)
    assert shop.who(issuer.token(shop.url, "second")) == "ann"


def test_the_log_names_what_is_wrong_with_the_issuer(issuer, served, caplog, monkeypatch):
    def logged(name, **options):
        caplog.clear()
        shop = served(auth=JwtVerifier(name, **options))
        assert shop.who(issuer.token(shop.url, iss=name)) == OUTAGE
        return caplog.text

    assert f"names the issuer '{issuer.url}'" in logged(issuer.url + "/")
    assert "cannot reach" in logged(f"http://127.0.0.1:{free_port()}")
    issuer.metadata["jwks_uri"] = "ftp://127.0.0.1/keys"
    assert "jwks_uri must be an https:// URL" in logged(issuer.url)
    monkeypatch.setattr(provider, "REQUEST_TIMEOUT", 0.05)
    gate = threading.Event()
    issuer.routes["/silent"] = lambda _: gate.wait(30) and (500, "")
    assert "no answer in 0.05 s" in logged(issuer.url, jwks_url=f"{issuer.origin}/silent")
    gate.set()


def test_an_issuer_behind_a_private_authority(servers, served, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    issuer = servers.enter_context(closing(Issuer(tls=context)))
    wary, trusting = (served(auth=JwtVerifier(issuer.url, verify=each)) for each in (True, tmp_path / "ca.pem"))
    assert (wary.who(issuer.token(wary.url)), trusting.who(issuer.token(trusting.url))) == (OUTAGE, "ann")


def test_introspection_asks_once_for_a_token_until_its_time_is_up(issuer, served):
    kept, fresh = (served(auth=IntrospectionVerifier(issuer.url, "a:b", "c d\n", cache_time=each)) for each in (30, 0))
    issuer.opaque["good"] = issuer.claims([kept.url, fresh.url], iss=None, active=True, token_type="Bearer")
    assert {kept.who("good") for _ in range(5)} == {fresh.who("good")} == {"ann"}
    assert len(asked := issuer.seen("/introspect")) == 2
    assert base64.b64decode(asked[0].headers["Authorization"].split()[1]) == b"a%3Ab:c%20d"
    issuer.opaque["good"]["active"] = "false"
    assert (kept.who("good"), fresh.who("good")) == ("ann", (401, "The token is not active"))
    for answer in [(401, {"error": "invalid_client"}), (429, ""), (200, "")]:
        issuer.routes["/introspect"] = answer
        assert (kept.who("good"), kept.who("new")) == ("ann", OUTAGE)


def test_only_so_many_tokens_are_remembered(issuer, served, monkeypatch):
    monkeypatch.setattr(issuer_module, "MAX_CACHED", 2)
    shop = served(auth=IntrospectionVerifier(issuer.url, "shop", "pw", endpoint=f"{issuer.origin}/introspect"))
    issuer.opaque = {name: issuer.claims(shop.url, sub=name, active=True) for name in "abc"}
    assert [shop.who(name) for name in "abcbca"] == list("abcbca")
    assert [each.fields["token"] for each in issuer.requests] == list("abca")


def test_fixed_keys(served):
    shop = served(auth=KeyVerifier({KEY + "\n": "ann", "b" * 16: User("bob", "read write")}), url=None)
    assert (shop.who(KEY), shop.who("b" * 16)) == ("ann", "bob read write")
    assert {shop.who(each) for each in (KEY[1:], KEY + "k", KEY.upper())} == {(401, "The token is not valid")}
    assert challenge(shop.use(None)) == {"realm": "mcp"}


def test_a_function_may_block_fail_or_hang(served, caplog):
    gate = threading.Event()

    def check(token):
        if token == "slow":
            gate.wait(30)
        return {"ann": User("ann"), "nobody": None, "yes": True, "slow": None}[token]

    shop, hasty = served(auth=check), served(auth=check, limits=Limits(auth_time=0.05))
    slow = shop.use("slow")
    assert (shop.who("ann"), shop.who("nobody")) == ("ann", (401, "The token is not valid"))
    assert shop.who("yes") == shop.who("unknown") == hasty.who("slow") == OUTAGE
    assert "must give a User or None, not a bool" in caplog.text and "took more than 0.05 s" in caplog.text
    gate.set()
    assert slow.status == 401


def test_only_so_many_tokens_of_one_address_are_checked_at_once(served):
    started, gate = threading.Event(), threading.Event()
    shop = served(
        auth=lambda token: started.set() or (gate.wait(30) and User(token)), limits=Limits(calls_per_caller=1)
    )
    first = shop.use("ann")
    started.wait(30)
    assert shop.who("bob")[0] == 429
    gate.set()
    assert (first.status, shop.who("bob")) == (200, "bob")


MISTAKES = {
    "needs url=": lambda: Server("shop", auth=JwtVerifier("https://login.example")),
    "must be a function": lambda: Server("shop", auth="a key"),
    "issuer must be an https:// URL": lambda: JwtVerifier("http://login.example"),
    "issuer must be the identity provider's URL": lambda: Verifier(print, issuer="login.example"),
    "algorithms must be some of": lambda: JwtVerifier("https://login.example", algorithms=["HS256"]),
    "to_user must be a plain function": lambda: JwtVerifier("https://login.example", to_user="sub"),
    "client_id and client_secret": lambda: IntrospectionVerifier("https://login.example", "shop", None),
    "cannot be a scope": lambda: Verifier(print, scopes=['a"b']),
    "key number 1 is not": lambda: KeyVerifier({"ann": KEY}),
    "takes a dict": lambda: KeyVerifier([KEY]),
    "must be a Unix time": lambda: User("ann", expires_at=float("nan")),
    "is not an origin": lambda: Server("shop", origins=["*"]),
    "public address": lambda: Server("shop", url="https://shop.example:port/mcp"),
    "rate_limit must be such as": lambda: Server("shop", rate_limit="often"),
}


@pytest.mark.parametrize("text", MISTAKES)
def test_mistakes_are_named(text):
    with pytest.raises(ConfigError, match=text) as caught:
        MISTAKES[text]()
    assert KEY not in str(caught.value)
