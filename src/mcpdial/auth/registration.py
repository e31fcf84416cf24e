"""Dynamic client registration (RFC 7591)."""

import secrets
from typing import Any

from yarl import URL

from ..errors import AuthError, Option
from ..transports.http.client import is_loopback
from .network import Network, shown
from .records import Login, ProviderMetadata, Registration
from .tokens import Refusal, TokenEndpoint, refusal

_BASIC = "client_secret_basic"
_OWN_CLIENT = Option("own_client", in_python="OAuth(client_id=..., redirect_uri=...)")
_HINT = ("Register a client with the provider yourself, and pass ", _OWN_CLIENT, ".")


async def register(
    endpoint: TokenEndpoint, wanted: Login, name: str, redirect_uri: str, scopes: list[str]
) -> Registration:
    """The client of the wanted login if it will still do, since providers limit their number. Otherwise a new one."""
    provider = wanted.provider
    methods, grants = provider.token_endpoint_auth_methods_supported, provider.grant_types_supported
    # Basic comes last: with it, some providers need the client's id in the body too, and others refuse that.
    method = next((each for each in ("none", "client_secret_post") if each in methods or not methods), _BASIC)
    description = {
        "client_name": name,
        "application_type": "native" if is_loopback(URL(redirect_uri).host or "") else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", *(["refresh_token"] if "refresh_token" in grants or not grants else [])],
        "response_types": ["code"],
        "token_endpoint_auth_method": method,
    }
    if scopes:
        description["scope"] = " ".join(scopes)
    if wanted.client and wanted.client.registered_as == description and await _is_known(endpoint, wanted, redirect_uri):
        return wanted.client
    client = await _post(endpoint.network, provider, description)
    if client.token_endpoint_auth_method is None and method != "none":
        client.token_endpoint_auth_method = method
    client.registered_as = description
    return client


def earlier_port(client: Registration | None) -> int:
    """Where the client is registered to get its redirect, or 0."""
    uris = ((client and client.registered_as) or {}).get("redirect_uris")
    return (URL(uris[0]).explicit_port or 0) if uris else 0


async def _is_known(endpoint: TokenEndpoint, wanted: Login, redirect_uri: str) -> bool:
    """Whether the provider still knows the client. Its token endpoint checks that before a made-up code."""
    nothing = secrets.token_urlsafe(48)
    grant = {"grant_type": "authorization_code", "code": nothing, "code_verifier": nothing}
    try:
        await endpoint.redeem(wanted, grant | {"redirect_uri": redirect_uri})
    except AuthError as error:
        return isinstance(error, Refusal) and error.code == "invalid_grant"
    return False


async def _post(network: Network, provider: ProviderMetadata, description: dict[str, Any]) -> Registration:
    if provider.registration_endpoint is None:
        error = network.error(f"{provider.issuer} does not register clients.", *_HINT)
        if provider.client_id_metadata_document_supported:
            error.with_hint("Or pass ", Option("client_metadata_url"), ".")
        raise error
    answer = await network.request("POST", provider.registration_endpoint, URL(provider.issuer), json=description)
    if answer.status < 300 and "error" not in answer.members:
        return network.convert(answer, Registration)
    # Some providers grant only the scopes that were registered. Others will not register those of a resource.
    if "scope" in description and answer.status in (400, 403):
        return await _post(network, provider, {name: each for name, each in description.items() if name != "scope"})
    said = refusal(network.context, f"{shown(answer.url)} did not register the client", answer.members, answer.status)
    raise said.inconclusive(*(("Try again later.",) if answer.is_transient else _HINT))
