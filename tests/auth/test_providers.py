"""Discovery, and providers as they really are."""

import socket
from urllib.parse import urlencode, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import AuthError, Client, Http
from mcpdial.auth import OAuth, login
from mcpdial.auth.challenge import parse_challenge
from mcpdial.auth.network import read_members
from mcpdial.auth.redirects import read_redirect
from tests.auth.fakes import PROVIDER_METADATA, RESOURCE_METADATA
from tests.support import eventually

ROOT_METADATA = RESOURCE_METADATA.removesuffix("/mcp")


@pytest.fixture
def call(server):
    def call(tool="echo", headers=None, **options):
        with Client(Http(server.url, headers, OAuth(**options))) as client:
            return client.call_tool(tool).text

    return call


def test_an_issuer_with_a_path(call, provider):
    provider.issuer += "/realms/a"
    addresses = [
        "/.well-known/oauth-authorization-server/realms/a",
        "/.well-known/openid-configuration/realms/a",
        "/realms/a/.well-known/openid-configuration",
    ]
    provider.routes[addresses[1]] = (200, "<html>Every path is the app</html>")
    provider.routes[addresses[2]] = provider.routes[PROVIDER_METADATA]
    assert call()
    assert provider.paths[:4] == [*addresses, "/register"]


def test_resource_metadata_at_the_root(call, server):
    server.challenge = "Bearer"
    server.routes[ROOT_METADATA] = server.routes.pop(RESOURCE_METADATA)
    assert call()
    assert server.paths[1:3] == [RESOURCE_METADATA, ROOT_METADATA]


@pytest.mark.parametrize("has_metadata", [True, False])
def test_a_server_that_is_its_own_provider(call, server, provider, age, has_metadata):
    server.challenge = "Bearer"
    provider.issuer = server.origin + "/" * has_metadata
    server.routes = provider.routes | {"/mcp": server.guard}
    if not has_metadata:
        del server.routes[PROVIDER_METADATA]
    first = call()
    age()
    assert call(interactive=False) != first
    assert ("/token" in server.paths) != has_metadata
    assert server.seen(PROVIDER_METADATA)[0].headers["MCP-Protocol-Version"] == "2025-03-26"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((503, ""), "HTTP 503. Try again later"),
        ((404, ""), "no resource metadata at"),
        ((200, {"resource": 7}), "malformed"),
        ((200, " " * (2 << 20)), "more than 1,048,576 bytes"),
        ((302, "", {"Location": RESOURCE_METADATA}), "redirects more than"),
    ],
)
def test_broken_metadata_is_named(call, server, answer, message):
    server.routes[RESOURCE_METADATA] = answer
    with pytest.raises(AuthError, match=message):
        call()
    assert "/register" not in server.paths


def test_a_provider_that_is_down_or_silent(call, provider, monkeypatch):
    monkeypatch.setattr("mcpdial.auth.network.REQUEST_TIMEOUT", 0.5)
    provider.routes[PROVIDER_METADATA] = (200, "", {"Content-Length": 10})
    with pytest.raises(AuthError, match=r"no answer in 0\.5 s"):
        call()
    provider.close()
    with pytest.raises(AuthError, match="cannot reach"):
        call()


def test_the_users_headers_reach_the_server_alone(call, server, provider):
    call(headers={"X-Gateway": "key"})
    assert all(each.headers["X-Gateway"] == "key" for each in server.requests)
    assert not any("X-Gateway" in each.headers for each in provider.requests)


@pytest.mark.parametrize(
    "reshape",
    [
        urlencode,
        lambda answer: answer | {"expires_in": "3600", "scope": None},
        lambda answer: answer | {"expires_in": 0, "token_type": "user"},
        lambda answer: {"access_token": answer["access_token"]},
    ],
)
def test_token_answers_of_any_shape(call, provider, reshape):
    provider.routes["/token"] = lambda request: (200, reshape(provider.token(request)[1]))
    assert call() == call()
    assert provider.grants() == ["authorization_code"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"error": "bad_verification_code", "error_description": "Too late"}, "bad_verification_code: Too late"),
        ("error=bad_verification_code&error_description=Too+late", "bad_verification_code: Too late"),
        ({"access_token": "two\r\nlines"}, "no usable access_token"),
        ("<html>", "no usable access_token"),
    ],
)
def test_an_error_under_status_200(call, provider, answer, message):
    provider.routes["/token"] = (200, answer)
    with pytest.raises(AuthError, match=message):
        call()


def test_a_provider_that_needs_an_audience(call, provider):
    def authorize(request):
        missing = {"error": "access_denied", "error_description": "No audience"}
        return provider.authorize(request, **({} if request.fields.get("audience") == "api" else missing))

    provider.routes["/authorize"] = authorize
    with pytest.raises(AuthError, match=r"params=\{'audience'"):
        call()
    assert call(params={"audience": "api"})


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_provider_without_registration(call, provider, is_listed):
    provider.routes["/register"] = (403, "Forbidden")
    if not is_listed:
        del provider.metadata["registration_endpoint"]
    with pytest.raises(AuthError, match=r"OAuth\(client_id="):
        call()
    provider.clients["app"] = {}
    assert call(client_id="app")


@pytest.mark.parametrize("status", [400, 403])
def test_a_provider_that_registers_neither_scopes_nor_refresh_tokens(call, provider, status):
    def register(request):
        if "scope" in request.fields or "refresh_token" in request.fields["grant_types"]:
            return status, {"error": "invalid_client_metadata"}
        provider.clients["app"] = {}
        return 201, {"client_id": "app"}

    provider.metadata["grant_types_supported"] = ["authorization_code"]
    provider.routes["/register"] = register
    assert call("read", scopes="read")


@pytest.mark.parametrize("is_echoed", [True, False])
def test_a_registered_secret_goes_in_the_body_where_it_may(call, provider, is_echoed):
    def register(request):
        provider.clients["app"] = {"secret": "s3cret"}
        return 201, {"client_id": "app", "client_secret": "s3cret", **(request.fields if is_echoed else {})}

    provider.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_basic", "client_secret_post"]
    provider.routes["/register"] = register
    call()
    (request,) = provider.seen("/token")
    assert (request.fields.get("client_id"), request.headers["Authorization"]) == ("app", None)


def test_a_provider_that_lists_offline_access_and_refuses_it(call, provider, person):
    provider.metadata["scopes_supported"] = ["read", "offline_access"]
    provider.clients["app"] = {"scope": "read"}
    with pytest.raises(AuthError, match="offline_access=False"):
        call(client_id="app", scopes="read")
    assert call("read", client_id="app", scopes="read", offline_access=False)
    assert [query.get("prompt") for query in person.queries] == ["consent", None]


def test_a_provider_that_refuses_resource(call, provider, age):
    def authorize(request):
        return provider.authorize(request, error="invalid_target" if "resource" in request.fields else None)

    provider.routes["/authorize"] = authorize
    with pytest.raises(AuthError, match="send_resource=False"):
        call()
    call(send_resource=False)
    age()
    call(send_resource=False, interactive=False)
    assert [each.fields.get("resource") for each in provider.seen("/token")] == [None, None]


@pytest.mark.parametrize("where", ["metadata", "redirect"])
def test_a_provider_that_spells_its_issuer_in_two_ways(call, server, provider, where):
    if where == "metadata":
        server.metadata["authorization_servers"] = [provider.issuer + "/"]
    else:
        provider.routes["/authorize"] = lambda request: provider.authorize(request, iss=provider.issuer + "/")
    with pytest.raises(AuthError, match="ignore_issuer_slash=True"):
        call()
    assert call(ignore_issuer_slash=True)


def test_a_provider_that_does_not_mention_pkce(call, provider, person):
    del provider.metadata["code_challenge_methods_supported"]
    with pytest.raises(AuthError, match="assume_pkce=True"):
        call()
    assert person.pages == []
    assert call(assume_pkce=True)


@pytest.mark.parametrize("has_refresh_token", [True, False])
def test_later_logins_keep_the_registered_client(call, server, provider, person, age, has_refresh_token):
    def token(request):
        status, answer = provider.token(request)
        return status, answer if has_refresh_token else answer | {"refresh_token": None}

    provider.routes["/token"] = token
    call()
    age()
    provider.refresh_tokens.clear()
    call()
    login(server.url)
    assert (len(person.pages), len(provider.clients)) == (3, 1)


def test_a_client_whose_port_is_taken_is_replaced(call, server, provider, person):
    call()
    with socket.create_server(("127.0.0.1", urlsplit(person.queries[0]["redirect_uri"]).port)):
        login(server.url)
    assert len(provider.clients) == 2


def test_a_client_that_only_the_providers_page_refuses_is_tried_once(call, server, provider, person):
    token = call()
    person.is_present = False
    with pytest.raises(AuthError, match="nobody finished"):
        login(Http(server.url, auth=OAuth(login_timeout=0.2)))
    eventually(lambda: len(person.pages) == 2)
    assert call() == token
    person.is_present = True
    login(server.url)
    first, second, third = (query["client_id"] for query in person.queries)
    assert first == second != third


def test_a_forgotten_client_is_registered_again(call, provider, age):
    call()
    age()
    provider.clients.clear()
    assert call()
    assert len(provider.seen("/register")) == 2


@pytest.mark.parametrize("times", [1, 5])
def test_a_client_forgotten_in_mid_login_is_registered_again_once(call, provider, times):
    provider.once["/token"].extend([(401, {"error": "invalid_client"})] * times)
    if times == 1:
        assert call()
    else:
        with pytest.raises(AuthError, match="invalid_client"):
            call()
    assert len(provider.seen("/register")) == 2


@pytest.mark.parametrize("is_github", [False, True])
def test_a_mistyped_secret_loses_no_login(call, provider, person, age, is_github):
    def token(request):
        status, answer = provider.token(request)
        return (200, {"error": "incorrect_client_credentials"}) if is_github and status == 401 else (status, answer)

    provider.routes["/token"] = token
    provider.clients["app"] = {"secret": "right"}
    call(client_id="app", client_secret="right", issuer=provider.issuer)
    age()
    with pytest.raises(AuthError, match="Check client_id"):
        call(client_id="app", client_secret="wrong", issuer=provider.issuer)
    assert call(client_id="app", client_secret="right", issuer=provider.issuer)
    assert len(person.pages) == 1


@pytest.mark.parametrize(
    "header",
    [
        'Bearer error="invalid_token", scope="a b", resource_metadata="https://x/y"',
        'bearer  ERROR = invalid_token,Scope="a b" resource_metadata=https://x/y',
        'Basic realm="scope=\\"no\\", x", scope="no", Negotiate abc==, Bearer scope="a b", '
        'DPoP error="invalid_token", resource_metadata="https://x/y"',
    ],
)
def test_challenges(header):
    challenge = parse_challenge(header)
    assert (challenge.errors, challenge.scopes, challenge.metadata_url) == (
        {"invalid_token"},
        ["a", "b"],
        "https://x/y",
    )


@given(st.text(), st.text())
def test_no_quoted_text_escapes_its_parameter(realm, description):
    def quoted(text):
        return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'

    challenge = parse_challenge(f'Bearer realm={quoted(realm)}, error_description={quoted(description)}, scope="a"')
    assert (challenge.description, challenge.scopes, challenge.schemes) == (description, ["a"], {"bearer"})


@given(st.binary() | st.text('{}[]":,=&%\\ude0n1 ').map(str.encode))
def test_any_bytes_can_be_read(body):
    assert isinstance(read_members(body), dict)
    assert isinstance(parse_challenge(body.decode("latin-1")).scopes, list)
    assert read_redirect(body.decode("latin-1"), "the-state") is None
