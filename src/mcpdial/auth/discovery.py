"""Finds a server's authorization server, and checks that each document is about what it should be."""

from collections.abc import Iterable

from yarl import URL

from .._wire.headers import VERSION
from ..errors import Option
from ..transports.http.client import same_origin
from ..transports.http.issuers import metadata_addresses
from .challenge import Challenge
from .network import Answer, Network, shown
from .records import ProviderMetadata, ResourceMetadata
from .settings import GrantSettings, same_issuer

SLASH_HINT = ("They differ only in a trailing slash; to accept that, pass ", Option("ignore_issuer_slash", True), ".")
MAX_ALIASES = 4


async def discover(
    network: Network, settings: GrantSettings, challenge: Challenge, known_issuer: str | None
) -> tuple[ResourceMetadata, ProviderMetadata | None]:
    """The metadata of the server and of its provider. The latter is None if the server publishes nothing at all."""
    server = network.server
    # Without the query, which may hold a key.
    own_url = server.origin() if server.path == "/" else server.with_query(None)
    resource = await _find_resource(network, settings, challenge) or ResourceMetadata(str(own_url))
    if not resource.authorization_servers:
        return resource, await _unnamed_provider(network, settings.issuer)
    named, wanted = resource.authorization_servers, settings.issuer or known_issuer or ""
    name = next((each for each in named if same_issuer(each, wanted)), None)
    if name is None and settings.issuer:
        return resource, await _provider_by_alias(network, named, settings.issuer)
    name = name or named[0]
    answer = await require_metadata(network, name)
    return resource, _checked(network, answer, name, settings.issuer, ignore_slash=settings.ignore_issuer_slash)


async def _unnamed_provider(network: Network, issuer: str | None) -> ProviderMetadata | None:
    """As of 2025-03-26, the server's origin is its provider. Nothing says how that one spells itself."""
    origin, headers = str(network.server.origin()), {VERSION: "2025-03-26"}
    if issuer:
        provider = await find_provider(network, issuer, headers)
        if provider or not _has_origin_of(origin, issuer):
            return provider
    answer = await _metadata(network, origin, headers)
    return None if answer is None else _checked(network, answer, origin, issuer, ignore_slash=True, is_named=False)


async def _provider_by_alias(network: Network, named: list[str], issuer: str) -> ProviderMetadata:
    """The server may know the user's provider by another name, such as Entra's /organizations."""
    found = []
    for name in [each for each in named if _has_origin_of(each, issuer)][:MAX_ALIASES]:
        if (answer := await _metadata(network, name)) and answer.members["issuer"] != name:
            found.append((answer, name))
    if found:
        answer, name = next((each for each in found if each[0].members["issuer"] == issuer), found[0])
        return _checked(network, answer, name, issuer, ignore_slash=False)
    text = f"the server takes tokens from {', '.join(named)[:300]}. No credentials were sent."
    raise network.error(text, "Check ", Option("issuer", issuer), ".")


def default_provider(server: URL) -> ProviderMetadata:
    """The endpoints of a 2025-03-26 server without metadata. That revision requires PKCE."""
    origin = str(server.origin())
    return ProviderMetadata(
        origin,
        f"{origin}/token",
        f"{origin}/authorize",
        f"{origin}/register",
        code_challenge_methods_supported=["S256"],
    )


async def _find_resource(network: Network, settings: GrantSettings, challenge: Challenge) -> ResourceMetadata | None:
    server = network.server
    root = f"{server.origin()}/.well-known/oauth-protected-resource"
    addresses = [root + server.raw_path.rstrip("/"), root]
    if challenge.metadata_url:
        addresses.insert(0, str(network.parse(challenge.metadata_url, server)))
    answer = await _first_with("resource", network, addresses)
    if answer is None:
        if challenge.metadata_url:
            raise network.error(f"there is no resource metadata at {shown(URL(addresses[0]))}.")
        return None
    resource = network.convert(answer, ResourceMetadata)
    if settings.resource is None and not _covers(resource.resource, server):
        other = resource.resource[:200]
        text = f"the server's metadata is for another resource, {other!r}, whose tokens it must not get."
        hint = "If they are one server, as behind a tunnel, use that URL or pass it as "
        raise network.error(text, hint, Option("resource", in_python="resource="), ".")
    return resource


def _covers(resource: str, server: URL) -> bool:
    is_own = _has_origin_of(resource, str(server))
    return is_own and f"{server.raw_path}/".startswith(URL(resource).raw_path.rstrip("/") + "/")


async def find_provider(
    network: Network, issuer: str, headers: dict[str, str] | None = None
) -> ProviderMetadata | None:
    """The metadata of an issuer that no server has named, or None if it has none."""
    answer = await _metadata(network, issuer, headers)
    return None if answer is None else own_metadata(network, answer, issuer)


def own_metadata(network: Network, answer: Answer, issuer: str) -> ProviderMetadata:
    """The metadata in an answer, which must be that of the issuer itself."""
    provider = _provider(network, answer)
    if not same_issuer(provider.issuer, issuer):
        hint = "Name an issuer whose own metadata agrees, such as that of one tenant."
        raise network.error(_mismatch(issuer, provider), hint)
    return provider


def _checked(
    network: Network, answer: Answer, name: str, issuer: str | None, *, ignore_slash: bool, is_named: bool = True
) -> ProviderMetadata:
    """The metadata that was found under the server's name for a provider. `issuer` is the user's name for it."""
    provider = _provider(network, answer)
    is_near = same_issuer(provider.issuer, name)
    if provider.issuer == name or (is_near and ignore_slash):
        return provider
    # Anyone can claim to be an issuer, so only its own origin is believed. A redirect counts at both of its ends.
    is_own = _has_origin_of(name, provider.issuer) and _has_origin_of(str(answer.url), provider.issuer)
    if is_own and provider.issuer == issuer:
        return provider
    error = network.error(_mismatch(name, provider))
    if is_own or not is_named:
        claimed = network.context.secrets.quote(provider.issuer, 200)
        error.with_hint("If that is your provider, pass ", Option("issuer", claimed), ".")
    else:
        error.with_hint("That metadata did not come from its origin, so the server has to name it.")
    raise error.with_hint(*SLASH_HINT) if is_near else error


def _mismatch(name: str, provider: ProviderMetadata) -> str:
    return f"the metadata of the issuer {name[:200]!r} says that it is {provider.issuer[:200]!r}."


def _has_origin_of(address: str, issuer: str) -> bool:
    try:
        return same_origin(URL(address), URL(issuer))
    except ValueError:
        return False


def _provider(network: Network, answer: Answer) -> ProviderMetadata:
    provider = network.convert(answer, ProviderMetadata)
    network.parse(provider.token_endpoint)  # before anyone logs in for nothing
    return provider


async def require_metadata(network: Network, issuer: str) -> Answer:
    answer = await _metadata(network, issuer)
    if answer is None:
        tried = ", ".join(metadata_addresses(network.parse(issuer)))
        raise network.error(f"the authorization server has no metadata at any of {tried}.")
    return answer


async def _metadata(network: Network, issuer: str, headers: dict[str, str] | None = None) -> Answer | None:
    return await _first_with("issuer", network, metadata_addresses(network.parse(issuer)), headers)


async def _first_with(
    member: str, network: Network, addresses: Iterable[str], headers: dict[str, str] | None = None
) -> Answer | None:
    """The first document that has this member. If there is none, an outage is raised rather than ignored."""
    outage = None
    for address in dict.fromkeys(addresses):
        answer = await network.request("GET", address, network.server, headers)
        if answer.status == 200 and member in answer.members:
            return answer
        if answer.is_transient:
            outage = outage or answer
    if outage is not None:
        raise network.error(f"{shown(outage.url)} answered HTTP {outage.status}. Try again later.")
    return None
