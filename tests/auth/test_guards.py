"""Where tokens, secrets and requests may go. Every name here is resolved by a stub, and only loopback is contacted."""

import asyncio
import socket
import ssl
from types import SimpleNamespace

import pytest
import trustme
from yarl import URL

from mcpdial import AuthError, Http
from mcpdial._secrets import Secrets
from mcpdial.auth import ClientCredentials, OAuth, WorkloadIdentity
from mcpdial.auth.network import Network
from tests.auth.calling import call
from tests.auth.fakes import PROVIDER_METADATA, RESOURCE_METADATA, Protected, Provider, Site


@pytest.fixture(autouse=True)
def hosts(monkeypatch):
    """The only names that resolve. `lookups` has each that was asked for."""
    table = {name: ["127.0.0.1"] for name in ("127.0.0.1", "localhost", "mcp.test", "auth.test")}
    lookups = []

    def resolve(host, port, *_, **__):
        lookups.append(host)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        families = [(socket.AF_INET6, (0, 0)) if ":" in each else (socket.AF_INET, ()) for each in table[host]]
        return [
            (family, socket.SOCK_STREAM, 6, "", (address, port, *rest))
            for address, (family, rest) in zip(table[host], families, strict=True)
        ]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return SimpleNamespace(table=table, lookups=lookups)


@pytest.fixture
def remote(site, tmp_path):
    """A server and a provider with names and certificates, as remote ones have."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("mcp.test", "auth.test").configure_cert(tls)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    server = site(Protected, site(Provider, "auth.test", tls), host="mcp.test", tls=tls)
    server.verify = ca
    return server


@pytest.mark.parametrize("way", ["challenge", "redirect", "issuer", "token", "registration", "authorization"])
@pytest.mark.parametrize("address", ["http://127.0.0.1", "http://localhost", "https://auth.test"])
def test_a_remote_server_cannot_steer_requests_to_loopback(remote, site, person, way, address):
    inside = site(Site)
    address += f":{URL(inside.origin).port}/inside"
    provider = remote.provider
    provider.issuer = remote.origin
    remote.routes = provider.routes | remote.routes
    provider.metadata |= {f"{name}_endpoint": f"{remote.origin}/{name}" for name in ("token", "authorization")}
    auth = OAuth()
    if way == "challenge":
        remote.challenge = f'Bearer resource_metadata="{address}"'
    elif way == "redirect":
        remote.routes[RESOURCE_METADATA] = (302, "", {"Location": address})
    elif way == "issuer":
        remote.metadata["authorization_servers"] = [address]
    else:
        provider.metadata[f"{way}_endpoint"] = address
        if way == "token":
            auth = WorkloadIdentity(issuer=remote.origin, assertion="jwt")
    with pytest.raises(AuthError, match=r"refusing to contact.*trusted_hosts"):
        call(remote, auth)
    assert (inside._listener.connections, person.pages) == ([], [])


def test_a_private_provider_that_the_user_names_is_reached(remote):
    remote.provider.clients["app"] = {"secret": "s3cret"}
    assert call(remote, ClientCredentials(issuer=remote.provider.issuer, client_id="app", client_secret="s3cret"))
    del remote.provider.metadata["code_challenge_methods_supported"]
    with pytest.raises(AuthError, match="PKCE"):
        call(remote, OAuth(trusted_hosts="auth.test"))


def check_address(server, address, named_by=None):
    """Only the check, which connects to nothing."""
    network = Network(Http(server), SimpleNamespace(name="server", secrets=Secrets()), ())
    return asyncio.run(network.check_address(network.parse(address), URL(named_by or server)))


@pytest.mark.parametrize(
    "address",
    [
        *("10.1.2.3", "172.16.0.9", "192.168.7.7", "100.64.0.9", "169.254.7.7", "0.0.0.0", "127.9.9.9", "224.0.0.9"),
        *("::1", "::", "fe80::7", "fd00::7", "fec0::7", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::"),
    ],
)
def test_inner_addresses_as_literals_and_behind_names(hosts, address):
    hosts.table["outside.test"] = ["1.2.3.4", "64:ff9b::102:304"]
    hosts.table["mixed.test"] = ["1.2.3.4", address]
    assert len(check_address("https://mcp.test", "https://outside.test")) == 2
    for host in ("mixed.test", f"[{address}]" if ":" in address else address):
        with pytest.raises(AuthError, match="refusing to contact"):
            check_address("https://mcp.test", f"https://{host}/")


def test_a_local_server_may_name_private_addresses_but_its_remote_provider_may_not():
    check_address("http://localhost", "https://10.1.2.3")
    for address, named_by in [("https://169.254.7.7", None), ("http://127.0.0.1:9", "https://outside.test")]:
        with pytest.raises(AuthError, match="refusing to contact"):
            check_address("http://localhost", address, named_by)


def test_a_local_servers_private_provider_may_name_itself(hosts):
    hosts.table["sso.test"] = ["10.1.2.3"]
    assert check_address("http://localhost", "https://sso.test/token", "https://sso.test")
    with pytest.raises(AuthError, match="refusing to contact"):
        check_address("https://mcp.test", "https://sso.test/token", "https://sso.test")


def test_the_password_of_the_providers_proxy_is_not_shown(server, site, monkeypatch):
    proxy = site(Site)
    monkeypatch.setenv("https_proxy", proxy.origin.replace("//", "//ann:s3cret-s3cret@"))
    server.metadata["authorization_servers"] = ["https://auth.test"]
    with pytest.raises(AuthError, match=r"cannot reach.*404") as caught:
        call(server, OAuth())
    assert "s3cret" not in str(caught.value)


def test_a_request_goes_to_the_address_that_was_checked(server, provider, hosts):
    provider.issuer = provider.origin.replace("127.0.0.1", "localhost")
    assert call(server, OAuth())
    assert hosts.lookups.count("localhost") == len(provider.seen(PROVIDER_METADATA)) == 1


@pytest.mark.parametrize("endpoint", ["authorization_endpoint", "token_endpoint", "registration_endpoint"])
@pytest.mark.parametrize(
    "address", ["http://auth.test/x", "javascript:alert(1)", "file:///x", "app://x", "-x", "https://a@auth.test", ""]
)
def test_only_secure_web_addresses_are_used(server, provider, person, endpoint, address):
    provider.metadata[endpoint] = address
    with pytest.raises(AuthError, match="refusing to use"):
        call(server, OAuth())
    assert person.pages == []


@pytest.mark.parametrize("resource", ["https://other.test/mcp", "{origin}/other", "{origin}/mc", "{origin}/mcp/x", "x"])
def test_a_server_cannot_ask_for_anothers_token(server, provider, resource):
    server.metadata["resource"] = resource.format(origin=server.origin)
    with pytest.raises(AuthError, match=r"another resource.*resource="):
        call(server, OAuth())
    assert provider.requests == []
    assert call(server, OAuth(resource=server.url))


@pytest.mark.parametrize("kind", [OAuth, ClientCredentials])
def test_a_secret_goes_to_its_own_issuer_alone(server, provider, site, kind):
    credentials = {"client_id": "app", "client_secret": "s3cret"}
    with pytest.raises(AuthError, match=f"none were sent.*issuer='{provider.issuer}'"):
        call(server, kind(**credentials))
    own = site(Provider)
    with pytest.raises(AuthError, match="No credentials were sent"):
        call(server, kind(issuer=own.issuer, **credentials))
    # Nor where the issuer redirects to, nor to the default endpoints of a server that names no issuer.
    server.provider, own.clients["app"] = own, {}
    own.routes["/token"] = (307, "", {"Location": f"{provider.origin}/token"})
    with pytest.raises(AuthError, match="where no credentials may go"):
        call(server, kind(issuer=own.issuer, **credentials))
    server.challenge, server.routes, own.routes = "Bearer", {"/mcp": server.guard}, {}
    with pytest.raises(AuthError, match="has no metadata"):
        call(server, kind(issuer=own.issuer, **credentials))
    assert "/token" not in provider.paths + server.paths


def test_a_registered_client_is_not_taken_to_a_new_issuer(server, provider, site):
    provider.clients["app"] = {}
    call(server, OAuth(client_id="app"))
    server.provider = other = site(Provider)
    other.clients["app"] = {}
    with pytest.raises(AuthError, match=f"'app' was used with {provider.issuer}"):
        call(server, OAuth(client_id="app"))
    assert other.paths == [PROVIDER_METADATA]
    assert call(server, OAuth(client_id="app", issuer=other.issuer))
