"""Providers whose metadata has another issuer than the one that the server names."""

import re

import pytest

from mcpdial import AuthError
from mcpdial.auth import ClientCredentials, OAuth
from tests.auth.calling import call
from tests.auth.fakes import PROVIDER_METADATA, Provider

SECRET = {"client_id": "app", "client_secret": "s3cret"}


def advised_issuer(server, auth):
    with pytest.raises(AuthError, match="says that it is") as caught:
        call(server, auth)
    return re.search("pass issuer='(.*?)'", str(caught.value))[1]


def alias(server, provider, named, said):
    provider.issuer, provider.clients["app"] = provider.origin + said, {"secret": "s3cret"}
    provider.routes[PROVIDER_METADATA + named.rstrip("/")] = provider.routes.pop(PROVIDER_METADATA)
    server.metadata["authorization_servers"] = [provider.origin + named]


@pytest.mark.parametrize("kind", [OAuth, ClientCredentials])
@pytest.mark.parametrize(
    ("named", "said"),
    [("/common/v2.0", "/{tenantid}/v2.0"), ("/a.example/v2.0", "/1234/v2.0"), ("/site", ""), ("/", "")],
    ids=["many tenants", "a tenant by its domain", "Atlassian", "Google"],
)
def test_the_errors_advice_settles_it(server, provider, kind, named, said):
    alias(server, provider, named, said)
    for issuer in (None, provider.origin + named):
        assert advised_issuer(server, kind(issuer=issuer, **SECRET)) == provider.issuer
    assert not provider.seen("/token")
    first = call(server, kind(issuer=provider.issuer, **SECRET))
    provider.access_tokens.clear()
    assert call(server, kind(issuer=provider.issuer, **SECRET)) != first
    assert provider.grants("authorization_code") == (kind is OAuth)


def test_the_alias_may_be_any_of_the_servers_providers(server, provider, site):
    alias(server, provider, "/site", "")
    other = site(Provider)
    server.metadata["authorization_servers"][:0] = [other.issuer, "http://[", f"{provider.origin}/gone"]
    assert call(server, OAuth(issuer=provider.issuer))
    assert other.requests == []


def test_a_neighbour_on_the_same_origin_is_no_alias(server, provider):
    alias(server, provider, "/realms/a", "/realms/a")
    with pytest.raises(AuthError, match="No credentials were sent"):
        call(server, ClientCredentials(issuer=f"{provider.origin}/realms/b", **SECRET))
    assert not provider.seen("/token")


@pytest.mark.parametrize("way", ["named", "redirect to it", "redirect from it"])
def test_metadata_from_another_origin_settles_nothing(server, provider, site, way):
    other = site(Provider)
    other.issuer, path = provider.issuer, f"{PROVIDER_METADATA}/site"
    other.routes[path] = provider.routes[path] = other.routes[PROVIDER_METADATA]
    first, last = (provider, other) if way == "redirect to it" else (other, provider)
    if way != "named":
        first.routes[path] = (302, "", {"Location": last.origin + path})
    server.metadata["authorization_servers"] = [f"{first.origin}/site"]
    with pytest.raises(AuthError, match="did not come from its origin"):
        call(server, OAuth())
    with pytest.raises(AuthError, match=r"did not come from its origin|No credentials were sent"):
        call(server, ClientCredentials(issuer=provider.issuer, **SECRET))
    assert not other.seen("/token")


@pytest.mark.parametrize("is_elsewhere", [True, False])
def test_a_server_that_names_no_provider_and_has_anothers_metadata(server, provider, is_elsewhere):
    provider.issuer = provider.origin if is_elsewhere else f"{server.origin}/oauth"
    server.challenge = "Bearer"
    server.routes = {"/mcp": server.guard, PROVIDER_METADATA: provider.routes[PROVIDER_METADATA]}
    assert call(server, OAuth(issuer=advised_issuer(server, OAuth())))
