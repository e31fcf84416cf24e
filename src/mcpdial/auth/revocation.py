"""Asks providers to end the tokens of logins that have been forgotten (RFC 7009)."""

import asyncio

from ..errors import AuthError, McpError
from .context import auth_error, with_cause
from .discovery import find_provider
from .records import Login, ProviderMetadata
from .tokens import TokenEndpoint

# For all of a logout's requests together.
REVOKE_TIMEOUT = 5.0


async def revoke_all(endpoint: TokenEndpoint, logins: list[Login]) -> list[AuthError]:
    """Gives an error for each login of which a token may still work."""
    return [problem for problem in await asyncio.gather(*(_revoke(endpoint, each) for each in logins)) if problem]


async def _revoke(endpoint: TokenEndpoint, login: Login) -> AuthError | None:
    context, issuer = endpoint.context, login.provider.issuer
    for secret in login.secrets:
        context.secrets.add(secret)
    # The refresh token goes first: it lives longest, and many providers end the access token with it.
    left = {"refresh_token": login.refresh_token} if login.refresh_token else {}
    if not login.is_expired:
        left["access_token"] = login.access_token
    if not left:
        return None
    cause = McpError("it lists no revocation endpoint.")
    try:
        async with asyncio.timeout(REVOKE_TIMEOUT):
            provider: ProviderMetadata | None = login.provider
            # An older login lacks the address, so the issuer is asked. The server has no say in where tokens go.
            if not login.provider.revocation_endpoint:
                provider = await find_provider(endpoint.network, issuer)
            if provider and provider.revocation_endpoint:
                for kind, token in list(left.items()):
                    await endpoint.revoke(login, provider.revocation_endpoint, token, kind)
                    del left[kind]
                return None
    except TimeoutError:
        cause = McpError(f"it gave no answer in {REVOKE_TIMEOUT:g} s.")
    except McpError as error:
        cause = error
    what = " and ".join(f"the {kind.replace('_', ' ')}" for kind in left)
    text = f"the login is forgotten, but {issuer} has not revoked {what}, which may still work."
    return with_cause(context, auth_error(context, text), cause)
