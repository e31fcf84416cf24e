"""Entra ID's ways, and that other providers do not pay for them."""

import base64

import pytest
from joserfc import jwk

from mcpdial import AuthError, ConfigError
from mcpdial.auth import ClientCredentials, OAuth
from tests.auth.calling import call
from tests.auth.entra import TENANT, Certificate, Entra
from tests.auth.fakes import Protected, verified

SCOPE = "api://app/use"
RECIPE = {"client_id": "app", "assume_pkce": True, "send_resource": False}
KEY, OTHER_KEY = (jwk.generate_key("RSA", 2048) for _ in range(2))
PEM, CERTIFICATE, OTHER_CERTIFICATE = KEY.as_pem(private=True).decode(), Certificate(KEY), Certificate(OTHER_KEY)


def behind(site, entra):
    server = site(Protected, entra)
    server.metadata = {"authorization_servers": [entra.name], "scopes_supported": [SCOPE]}
    return server


def refresh_scopes(provider):
    return [each.fields.get("scope") for each in provider.requests if "refresh_token" in each.fields]


@pytest.mark.parametrize("sign", ["cloud_instance_name", "token_endpoint"])
def test_a_daemon_stays_logged_in_where_only_administrators_consent(site, person, age, sign):
    server = behind(site, entra := site(Entra))
    if sign == "token_endpoint":
        del entra.metadata["cloud_instance_name"]
    else:
        entra.metadata["token_endpoint"], entra.routes["/token"] = f"{entra.origin}/token", entra.token
    tokens = {call(server, OAuth(scopes="use", **RECIPE))}
    for expire in (age, entra.access_tokens.clear):
        expire()
        tokens.add(call(server, OAuth(interactive=False, **RECIPE)))
    assert len(tokens) == 3
    assert [person.queries[0]["scope"], *refresh_scopes(entra)] == ["use offline_access"] * 3


@pytest.mark.parametrize(("tenant", "is_taken"), [(None, True), (TENANT, True), (f"{TENANT}/x", False)])
def test_many_tenants(site, tenant, is_taken):
    server = behind(site, entra := site(Entra, "organizations"))
    entra.routes["/authorize"] = lambda request: entra.authorize(request, tenant and f"{entra.origin}/{tenant}/v2.0")
    if is_taken:
        assert call(server, OAuth(issuer=entra.issuer, **RECIPE))
    else:
        with pytest.raises(AuthError, match="came from the issuer"):
            call(server, OAuth(issuer=entra.issuer, **RECIPE))


@pytest.mark.parametrize(
    ("scope", "refused", "sent"),
    [
        ("read", "", [None]),
        ("read", None, [None, "read"]),
        (SCOPE, "", [SCOPE]),
        (SCOPE, SCOPE, [SCOPE, None]),
    ],
)
def test_other_providers_get_the_refresh_that_they_take(server, provider, person, age, scope, refused, sent):
    def token(request):
        is_refused = "refresh_token" in request.fields and request.fields.get("scope") == refused
        return (400, {"error": "invalid_request"}) if is_refused else provider.token(request)

    provider.routes["/token"] = token
    first = call(server, OAuth(scopes=scope))
    age()
    assert call(server, OAuth(interactive=False)) != first
    assert refresh_scopes(provider) == sent


def test_entra_is_never_asked_for_a_token_without_a_scope(site, age):
    server = behind(site, entra := site(Entra))
    call(server, OAuth(**RECIPE))
    age()
    entra.access_tokens.clear()
    entra.once[entra.token_path].append((400, {"error": "invalid_scope", "error_description": "AADSTS70011"}))
    with pytest.raises(AuthError, match="AADSTS70011"):
        call(server, OAuth(interactive=False, **RECIPE))
    assert refresh_scopes(entra) == [f"{SCOPE} offline_access"]


@pytest.mark.parametrize("form", ["text", "file", "chain", "key first", "key last", "x5c", "thumbprints"])
def test_a_certificate_in_each_form(site, tmp_path, form):
    server = behind(site, entra := site(Entra))
    audience = entra.metadata["token_endpoint"]
    entra.clients["app"] = {"key": KEY, "certificate": CERTIFICATE, "aud": audience}
    (file := tmp_path / "certificate.pem").write_text(CERTIFICATE.pem, newline="\r\n")
    members = KEY.as_dict(private=True)
    options = {"issuer": entra.issuer, "client_id": "app", "key_audience": audience, "private_key": PEM}
    with pytest.raises(AuthError, match="key_certificate="):
        call(server, ClientCredentials(**options))
    options |= {
        "text": {"key_certificate": CERTIFICATE.pem},
        "file": {"key_certificate": file, "algorithm": "PS256"},
        "chain": {"key_certificate": OTHER_CERTIFICATE.pem + CERTIFICATE.pem},
        "key first": {"private_key": PEM + CERTIFICATE.pem},
        "key last": {"private_key": CERTIFICATE.pem + PEM},
        "x5c": {"private_key": members | {"x5c": [base64.b64encode(CERTIFICATE.der).decode()]}},
        "thumbprints": {"private_key": members | CERTIFICATE.thumbprints},
    }[form]
    assert call(server, ClientCredentials(**options))
    header = verified(entra.requests[-1].fields["client_assertion"], KEY)[0]
    assert header.items() >= CERTIFICATE.thumbprints.items()


def test_certificates_that_will_not_do():
    for certificate in (OTHER_CERTIFICATE.pem, "certificate.pem", PEM, 7):
        with pytest.raises(ConfigError, match="no PEM certificate that belongs to private_key"):
            ClientCredentials(client_id="app", private_key=PEM, key_certificate=certificate)
    with pytest.raises(ConfigError, match="needs its private_key"):
        OAuth(client_id="app", key_certificate=CERTIFICATE.pem)
