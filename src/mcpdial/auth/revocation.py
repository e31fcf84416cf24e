"""Asks providers to end the tokens of logins that have been forgotten (RFC 7009)."""

import asyncio

from ..errors import McpError
from .context import auth_error
from .discovery import find_provider
from .records import Login
from .tokens import TokenEndpoint

# For all of a logout's requests together.
REVOKE_TIMEOUT = 5.0


async def revoke_all(endpoint: TokenEndpoint, logins: list[Login]) -> list[str]:
    """Gives a message for each login of which a token may still work."""
    return [problem for problem in await asyncio.gather(*(_revoke(endpoint, each) for each in logins)) if problem]


async def _revoke(endpoint: TokenEndpoint, login: Login) -> str | None:
    context, issuer = endpoint.network.context, login.provider.issuer
    for secret in login.secrets:
        context.secrets.add(secret)
    # The refresh token goes first: it lives longest, and many providers end the access token with it.
    left = {"refresh_token": login.refresh_token} if login.refresh_token else {}
    if not login.is_expired:
        left["access_token"] = login.access_token
    if not left:
        return None
    cause = "It lists no revocation endpoint."
    try:
        async with asyncio.timeout(REVOKE_TIMEOUT):
            if address := await _address(endpoint, login):
                for kind, token in list(left.items()):
                    await endpoint.revoke(login, address, token, kind)
                    del left[kind]
                return None
    except TimeoutError:
        cause = f"It gave no answer in {REVOKE_TIMEOUT:g} s."
    except McpError as error:
        cause = f"Cause: {str(error).removeprefix(f'{context.name}: ')}"
    what = " and ".join(f"the {kind.replace('_', ' ')}" for kind in left)
    text = f"the login is forgotten, but {issuer} has not revoked {what}, which may still work. {cause}"
    return str(auth_error(context, text))


async def _address(endpoint: TokenEndpoint, login: Login) -> str | None:
    """An older login was stored without it, so then the issuer is asked. The server has no say in where tokens go."""
    if login.provider.revocation_endpoint:
        return login.provider.revocation_endpoint
    provider = await find_provider(endpoint.network, login.provider.issuer)
    return provider.revocation_endpoint if provider else None
