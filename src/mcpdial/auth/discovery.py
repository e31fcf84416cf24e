"""Finds a server's authorization server, and checks that each document is about what it should be."""

from collections.abc import Iterable

from yarl import URL

from .._wire.headers import VERSION
from ..transports.http_client import same_origin
from .challenge import Challenge
from .host import failure
from .network import Answer, Network, shown
from .records import Provider, Resource
from .settings import Settings, same_issuer

SLASH_HINT = "They differ only in a trailing slash; to accept that, pass ignore_issuer_slash=True."


async def discover(
    network: Network, settings: Settings, challenge: Challenge, known_issuer: str | None
) -> tuple[Resource, Provider | None]:
    """The provider is None if the server publishes nothing at all."""
    server = network.server
    resource = await _find_resource(network, settings, challenge)
    if resource is None:
        resource = Resource(canonical(server))
    if not resource.authorization_servers:
        # As of 2025-03-26, the server's origin is its provider. Nothing says how that one spells itself.
        issuer = settings.issuer or str(server.origin())
        return resource, await find_provider(network, issuer, ignore_slash=True, headers={VERSION: "2025-03-26"})
    named, wanted = resource.authorization_servers, settings.issuer or known_issuer or ""
    issuer = next((each for each in named if same_issuer(each, wanted)), named[0])
    if settings.issuer and not same_issuer(issuer, settings.issuer):
        text = f"the server takes tokens from {', '.join(named)[:300]}, not from issuer={settings.issuer!r}."
        raise failure(network.peer, f"{text} No credentials were sent.")
    return resource, await require_provider(network, issuer, ignore_slash=settings.ignore_issuer_slash)


def canonical(url: URL) -> str:
    """Without the query, which may hold a key."""
    return str(url.origin() if url.path == "/" else url.with_query(None))


def default_provider(server: URL) -> Provider:
    """The endpoints of a 2025-03-26 server without metadata. That revision requires PKCE."""
    origin = str(server.origin())
    return Provider(
        origin,
        f"{origin}/token",
        f"{origin}/authorize",
        f"{origin}/register",
        code_challenge_methods_supported=["S256"],
    )


async def _find_resource(network: Network, settings: Settings, challenge: Challenge) -> Resource | None:
    server = network.server
    root = f"{server.origin()}/.well-known/oauth-protected-resource"
    addresses = [root + server.raw_path.rstrip("/"), root]
    if challenge.metadata_url:
        addresses.insert(0, str(network.parse(challenge.metadata_url, server)))
    answer = await _first_with("resource", network, addresses)
    if answer is None:
        if challenge.metadata_url:
            raise failure(network.peer, f"there is no resource metadata at {shown(URL(addresses[0]))}.")
        return None
    resource = network.convert(answer, Resource)
    if settings.resource is None and not covers(resource.resource, server):
        raise failure(
            network.peer,
            f"the server's metadata is for another resource, {resource.resource[:200]!r}, whose tokens it must not "
            "get. If they are one server, as behind a tunnel, use that URL or pass it as resource=.",
        )
    return resource


def covers(resource: str, server: URL) -> bool:
    try:
        url = URL(resource)
        return same_origin(url, server) and f"{server.raw_path}/".startswith(url.raw_path.rstrip("/") + "/")
    except ValueError:
        return False


async def require_provider(network: Network, issuer: str, *, ignore_slash: bool) -> Provider:
    provider = await find_provider(network, issuer, ignore_slash=ignore_slash)
    if provider is None:
        tried = ", ".join(_metadata_addresses(network.parse(issuer)))
        raise failure(network.peer, f"the authorization server has no metadata at any of {tried}.")
    return provider


async def find_provider(
    network: Network, issuer: str, *, ignore_slash: bool, headers: dict[str, str] | None = None
) -> Provider | None:
    answer = await _first_with("issuer", network, _metadata_addresses(network.parse(issuer)), headers)
    if answer is None:
        return None
    provider = network.convert(answer, Provider)
    is_near = same_issuer(provider.issuer, issuer)
    if provider.issuer != issuer and not (is_near and ignore_slash):
        text = f"the metadata of the issuer {issuer[:200]!r} says that it is {provider.issuer[:200]!r}."
        hint = "If that is your provider, and the server names none, pass it as issuer=."
        raise failure(network.peer, f"{text} {SLASH_HINT if is_near else hint}")
    network.parse(provider.token_endpoint)  # before anyone logs in for nothing
    return provider


def _metadata_addresses(issuer: URL) -> list[str]:
    origin, path = issuer.origin(), issuer.raw_path.rstrip("/")
    addresses = [
        f"{origin}/.well-known/{name}{path}" for name in ("oauth-authorization-server", "openid-configuration")
    ]
    return [*addresses, f"{origin}{path}/.well-known/openid-configuration"] if path else addresses


async def _first_with(
    member: str, network: Network, addresses: Iterable[str], headers: dict[str, str] | None = None
) -> Answer | None:
    """The first real document. Sites answer unknown paths with anything, but an outage is not an absence."""
    outage = None
    for address in dict.fromkeys(addresses):
        answer = await network.request("GET", address, network.server, headers)
        if answer.status == 200 and member in answer.members:
            return answer
        if answer.is_passing_fault:
            outage = outage or answer
    if outage is not None:
        raise failure(network.peer, f"{shown(outage.url)} answered HTTP {outage.status}. Try again later.")
    return None
