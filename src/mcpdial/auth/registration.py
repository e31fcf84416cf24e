"""Dynamic client registration (RFC 7591)."""

from yarl import URL

from ..errors import AuthError
from ..transports.http_client import is_loopback
from .host import failure
from .network import Network, shown
from .records import Provider, Registration
from .tokens import refusal, secret_method

_HINT = "Register a client with the provider yourself, and pass OAuth(client_id=..., redirect_uri=...)."


async def register(
    network: Network, provider: Provider, name: str, redirect_uri: str, scopes: list[str]
) -> Registration:
    if provider.registration_endpoint is None:
        hint = " Or pass client_metadata_url." if provider.client_id_metadata_document_supported else ""
        raise failure(network.peer, f"{provider.issuer} does not register clients. {_HINT}{hint}")
    methods, grants = provider.token_endpoint_auth_methods_supported, provider.grant_types_supported
    description = {
        "client_name": name,
        "application_type": "native" if is_loopback(URL(redirect_uri).host or "") else "web",
        "redirect_uris": [redirect_uri],
        "grant_types": ["authorization_code", *(["refresh_token"] if "refresh_token" in grants or not grants else [])],
        "response_types": ["code"],
        "token_endpoint_auth_method": "none" if "none" in methods or not methods else secret_method(provider),
    }
    if scopes:
        description["scope"] = " ".join(scopes)
    answer = await network.request("POST", provider.registration_endpoint, URL(provider.issuer), json=description)
    if answer.status < 300 and "error" not in answer.members:
        return network.convert(answer, Registration)
    # Some providers grant only the scopes that were registered. Others will not register those of a resource.
    if scopes and answer.status == 400:
        return await register(network, provider, name, redirect_uri, [])
    said = refusal(network.peer, f"{shown(answer.url)} did not register the client", answer.members, answer.status)
    raise AuthError(f"{said} {'Try again later.' if answer.is_passing_fault else _HINT}", status=answer.status)
