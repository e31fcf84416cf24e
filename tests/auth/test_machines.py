"""Grants with no person, and DPoP."""

import json
import pickle
import sys

import pytest
from joserfc import jwk

from mcpdial import AuthError, Client, ConfigError, Http
from mcpdial.auth import ClientCredentials, EnterpriseManaged, OAuth, WorkloadIdentity
from tests.auth.calling import call
from tests.auth.fakes import Provider, verified
from tests.support import eventually

ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"


@pytest.fixture
def app(provider):
    provider.clients["app"] = {"secret": "s3cret-s3cret"}
    return {"issuer": provider.issuer, "client_id": "app", "client_secret": "s3cret-s3cret"}


def test_client_credentials_are_shared_renewed_and_stepped_up(connect, server, provider, app, person, logins):
    target = Http(server.url, auth=ClientCredentials(scopes="read", params={"audience": "api"}, **app))
    client = connect(target)
    first = client.call_tool("read").text
    assert connect(target).call_tool("read").text == first
    provider.access_tokens.clear()
    assert client.call_tool("read").text != first
    client.call_tool("write")
    asked = [(each.fields["scope"], each.fields["audience"]) for each in provider.seen("/token")]
    assert asked == [("read", "api"), ("read", "api"), ("read write", "api")]
    assert provider.grants() == ["client_credentials"] * 3
    assert not (person.pages or logins.exists())
    assert pickle.loads(pickle.dumps(target)) == target
    assert "s3cret" not in repr(target.auth)


@pytest.mark.parametrize(
    ("supported", "chosen", "is_in_body"),
    [(None, None, False), (["client_secret_post"], None, True), (None, "client_secret_post", True)],
)
def test_how_the_secret_is_sent(server, provider, app, supported, chosen, is_in_body):
    provider.metadata["token_endpoint_auth_methods_supported"] = supported
    call(server, ClientCredentials(auth_method=chosen, **app))
    (request,) = provider.seen("/token")
    assert ("client_secret" in request.fields) == is_in_body == ("Authorization" not in request.headers)


def test_a_refusal_is_reported_once_and_without_the_secret(connect, server, provider, app):
    provider.routes["/token"] = (401, {"error": "invalid_client", "error_description": "s3cret-s3cret is wrong"})
    with pytest.raises(AuthError, match=r"invalid_client: \*\*\* is wrong"):
        connect(Http(server.url, auth=ClientCredentials(**app)))
    assert len(provider.grants()) == 1


@pytest.mark.parametrize(
    ("kind", "size", "form", "algorithm", "used"),
    [
        ("EC", "P-256", "pem", None, "ES256"),
        ("EC", "P-384", "jwk", None, "ES384"),
        ("OKP", "Ed25519", "file", None, "Ed25519"),
        ("RSA", 2048, "json", None, "RS256"),
        ("RSA", 2048, "pem", "PS256", "PS256"),
    ],
)
def test_a_private_key_in_each_form(server, provider, tmp_path, kind, size, form, algorithm, used):
    key = jwk.generate_key(kind, size)
    provider.clients["app"] = {"key": key}
    pem, members = key.as_pem(private=True).decode(), key.as_dict(private=True)
    (file := tmp_path / "key.pem").write_text(pem, "utf-8-sig", newline="\r\n")
    source = {"pem": f"\n{pem}", "jwk": members, "json": json.dumps(members), "file": file}[form]
    options = {"private_key": source, "algorithm": algorithm, "key_id": "k1"}
    assert call(server, ClientCredentials(issuer=provider.issuer, client_id="app", **options))
    header = verified(provider.seen("/token")[0].fields["client_assertion"], key)[0]
    assert (header["alg"], header["kid"]) == (used, "k1")


def test_a_provider_that_wants_its_token_endpoint_as_the_audience(server, provider):
    key, endpoint = jwk.generate_key("EC", "P-256"), provider.metadata["token_endpoint"]
    provider.clients["app"] = {"key": key, "aud": endpoint}
    options = {"issuer": provider.issuer, "client_id": "app", "private_key": key.as_dict(private=True)}
    provider.once["/token"].append((401, {"error": "invalid_client", "error_description": "Wrong audience claim"}))
    with pytest.raises(AuthError, match=r"auth_method=.*key_audience="):
        call(server, ClientCredentials(**options))
    assert call(server, ClientCredentials(key_audience=endpoint, **options))


def test_the_identity_providers_credentials_are_read_as_pasted():
    options = {"idp_issuer": "https://sso.example", "subject_token": "a.b.c"}
    auth = EnterpriseManaged(idp_client_id="app\n", idp_client_secret="s3cret\r\n", **options)
    assert (auth.idp_client_id, auth.idp_client_secret) == ("app", "s3cret")
    with pytest.raises(ConfigError, match="idp_client_id is empty"):
        EnterpriseManaged(idp_client_id="", **options)


def test_keys_that_will_not_do():
    key = jwk.generate_key("EC", "P-256")
    for source in ("key.pem", key.as_pem(private=False), key.as_pem(private=True, password="x"), "{", {"kty": "oct"}):
        with pytest.raises(ConfigError, match="not an unencrypted private key"):
            ClientCredentials(client_id="app", private_key=source)
    for algorithm in ("RS256", "HS256", "none", "what"):
        with pytest.raises(ConfigError, match="cannot sign"):
            ClientCredentials(client_id="app", private_key=key.as_pem(private=True), algorithm=algorithm)
    with pytest.raises(ConfigError, match="client_secret or private_key"):
        ClientCredentials(client_id="app")


def test_a_missing_extra_is_named(server, monkeypatch):
    monkeypatch.setitem(sys.modules, "joserfc", None)
    server.challenge = "DPoP"
    for action in (
        lambda: OAuth(dpop=True),
        lambda: OAuth(client_id="a", private_key="x"),
        lambda: call(server, OAuth()),
    ):
        with pytest.raises(ConfigError, match=r"mcpdial\[jwt\]"):
            action()


def test_a_workloads_assertion_is_read_for_each_token(connect, server, provider, tmp_path):
    (file := tmp_path / "token").write_text("first.jwt\n")
    provider.assertions = {"first.jwt", "second.jwt"}
    provider.life = 2
    client = connect(Http(server.url, auth=WorkloadIdentity(issuer=provider.issuer, assertion=file)))
    file.write_text("second.jwt\n")
    eventually(lambda: client.call_tool("echo") and provider.seen("/token")[-1].fields["assertion"] == "second.jwt")
    assert provider.seen("/token")[0].fields == {
        "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
        "assertion": "first.jwt",
        "resource": server.url,
    }


def test_enterprise_managed_authorization(connect, site, server, provider, app):
    idp = site(Provider)
    idp.routes["/token"] = (200, {"access_token": "the.grant", "issued_token_type": ID_JAG, "token_type": "N_A"})
    provider.assertions = {"the.grant"}
    options = {"idp_issuer": idp.issuer, "idp_client_id": "sso", "subject_token": lambda: "the.id.token", **app}
    connect(Http(server.url, auth=EnterpriseManaged(scopes="read", **options))).call_tool("read")
    (exchange,), (redemption,) = idp.seen("/token"), provider.seen("/token")
    assert exchange.fields.items() >= {"audience": provider.issuer, "resource": server.url, "client_id": "sso"}.items()
    assert exchange.fields["subject_token"] == "the.id.token"
    assert "Authorization" not in exchange.headers
    assert "the.id.token" not in redemption.fields.values()

    idp.routes["/token"] = (200, {"access_token": "good.for.anything", "token_type": "Bearer"})
    with pytest.raises(AuthError, match="ID-JAG"):
        call(server, EnterpriseManaged(**options))
    assert len(provider.grants()) == 1


def test_dpop_with_nonces_outlives_the_program(connect, server, provider, person, age, version):
    server.version, server.metadata["dpop_bound_access_tokens_required"] = version, True
    server.nonce, provider.nonce = "server-1", "provider-1"
    target = Http(f"{server.url}?tenant=1", auth=OAuth())
    first = connect(target).call_tool("echo").text
    age()
    provider.nonce = "provider-2"
    client = connect(target)
    server.nonce = "server-2"
    second = client.call_tool("echo").text
    assert first != second and first.startswith("DPoP ") and second.startswith("DPoP ")
    assert len(person.pages) == 1


def test_a_nonce_that_comes_with_a_result_is_used_next(server, app):
    with Client(Http(server.url, auth=ClientCredentials(dpop=True, **app))) as client:
        client.list_tools()
        server.once["/mcp"].append(lambda request: (*server.guard(request)[:2], {"DPoP-Nonce": "next"}))
        client.call_tool("echo")
        server.nonce, server.requests = "next", []
        client.call_tool("echo")
    assert len(server.requests) == 1


def test_endless_nonces_hit_a_limit(server, provider, app):
    with Client(Http(server.url, auth=ClientCredentials(dpop=True, **app))) as client:
        server.routes["/mcp"] = (401, "", {"WWW-Authenticate": 'DPoP error="use_dpop_nonce"', "DPoP-Nonce": "new"})
        with pytest.raises(AuthError):
            client.call_tool("echo")
    provider.routes["/token"] = (400, {"error": "use_dpop_nonce"}, {"DPoP-Nonce": "new"})
    with pytest.raises(AuthError, match="use_dpop_nonce"):
        call(server, ClientCredentials(dpop=True, **app))


@pytest.mark.parametrize(
    ("challenge", "dpop", "scheme"),
    [("Bearer, DPoP", None, "Bearer"), ("DPoP", None, "DPoP"), ("Bearer", True, "DPoP"), ("DPoP", False, "Bearer")],
)
def test_when_dpop_is_used(server, app, challenge, dpop, scheme):
    server.challenge = challenge
    assert call(server, ClientCredentials(dpop=dpop, **app)).split()[0] == scheme


@pytest.mark.parametrize("algorithm", ["ES384", "Ed25519", "PS256"])
def test_the_dpop_algorithm_suits_both_servers(server, provider, app, algorithm):
    server.metadata["dpop_signing_alg_values_supported"] = ["ES256", algorithm]
    provider.metadata["dpop_signing_alg_values_supported"] = ["RS256", algorithm]
    call(server, ClientCredentials(dpop=True, **app))
    assert verified(server.requests[-1].headers["DPoP"])[0]["alg"] == algorithm
    provider.metadata["dpop_signing_alg_values_supported"] = ["none"]
    with pytest.raises(AuthError, match="no DPoP algorithm"):
        call(server, ClientCredentials(dpop=True, **app))


def test_dpop_true_settles_for_no_bearer_token(server, provider, app):
    call(server, OAuth())
    assert call(server, OAuth(dpop=True)).startswith("DPoP ")
    provider.routes["/token"] = (200, {"access_token": "unbound", "token_type": "Bearer"})
    with pytest.raises(AuthError, match="not bound to a key"):
        call(server, ClientCredentials(dpop=True, **app))
