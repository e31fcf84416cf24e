"""Asks the issuer about each token (RFC 7662)."""

import base64
import ssl
from collections.abc import Iterable
from os import PathLike
from urllib.parse import quote

from ..._wire.codec import Json
from ...errors import ConfigError
from .issuer import IssuerVerifier, ToUser
from .verifier import InvalidTokenError


class IntrospectionVerifier(IssuerVerifier):
    """Takes the tokens that `issuer` says are active for this server: for its `url`, unless `audience` names others.

    An answer is kept for `cache_time` seconds, so a revoked token works for that long.
    """

    def __init__(
        self,
        issuer: str,
        client_id: str,
        client_secret: str,
        *,
        scopes: str | Iterable[str] = (),
        audience: str | Iterable[str] | None = None,
        to_user: ToUser | None = None,
        endpoint: str | None = None,
        cache_time: float = 30,
        verify: bool | str | PathLike[str] | ssl.SSLContext = True,
    ) -> None:
        from .provider import checked_address

        super().__init__(
            issuer, audience=audience, scopes=scopes, to_user=to_user, cache_time=cache_time, verify=verify
        )
        if not all(isinstance(each, str) and each for each in (client_id, client_secret)):
            raise ConfigError("client_id and client_secret must be text: the server's own login at the issuer.")
        login = ":".join(quote(each.strip(), safe="") for each in (client_id, client_secret))
        self._headers = {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        self._endpoint = None if endpoint is None else checked_address(endpoint, "endpoint")

    async def _claims_of(self, token: str) -> Json:
        form = {"token": token, "token_type_hint": "access_token"}
        claims = await self._provider.fetch(
            "POST", self._endpoint or "introspection_endpoint", data=form, headers=self._headers
        )
        if claims.get("active") is not True:
            raise InvalidTokenError("The token is not active")
        # An issuer need not name itself in its own answer.
        return {"iss": self.issuer} | {name: value for name, value in claims.items() if value is not None}
