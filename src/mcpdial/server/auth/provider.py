"""Requests to the identity provider that the author has named."""

import asyncio
import ssl
from os import PathLike
from typing import Any

from yarl import URL

from ..._secrets import public_url
from ..._wire.codec import Json, NotJsonError, decode
from ...errors import ConfigError, printable
from ...transports.http.client import NETWORK_ERRORS, proxy_for, read_all
from ...transports.http.issuers import is_secure, metadata_addresses
from ...transports.http.sockets import new_session, tls_for
from ...transports.targets import Http
from ..errors import ProviderError
from .verifier import InvalidTokenError

REQUEST_TIMEOUT = 5.0
MAX_ANSWER = 1 << 20


def checked_address(address: Any, what: str) -> URL:
    try:
        if (url := URL(address.strip())).host and is_secure(url) and not url.user:
            return url
    except (AttributeError, ValueError):
        pass
    raise ConfigError(f"{what} must be an https:// URL, or an http:// one on loopback, with no user name.")


class Provider:
    """An outage, or an answer that is of no use, is a ProviderError."""

    def __init__(self, issuer: Any, verify: bool | str | PathLike[str] | ssl.SSLContext) -> None:
        self._issuer, self._url = issuer, checked_address(issuer, "issuer")
        self._target = Http(issuer, verify=verify)
        self._tls = tls_for(self._target)
        self._endpoints: dict[str, URL] = {}

    async def _discover(self, member: str) -> URL:
        faults = []
        for address in metadata_addresses(self._url):
            status, metadata = await self._request("GET", URL(address))
            if status == 200 and metadata.get("issuer") == self._issuer and member in metadata:
                try:
                    return checked_address(metadata[member], f"The issuer's {member}")
                except ConfigError as error:
                    raise ProviderError(str(error)) from None
            named = printable(str(metadata.get("issuer")), 200)
            fault = f"has no {member}" if named == self._issuer else f"names the issuer {named!r}"
            faults.append(f"{address} {fault if status == 200 else f'answers {status}'}")
        raise ProviderError(f"there is no usable metadata for {self._issuer}: {'; '.join(faults)}")

    async def fetch(self, method: str, place: URL | str, **options: Any) -> Json:
        """`place` may be a member of its metadata, which is read again only if the address has stopped working."""
        if isinstance(place, str) and place not in self._endpoints:
            self._endpoints[place] = await self._discover(place)
        url = self._endpoints[place] if isinstance(place, str) else place
        try:
            return await self._fetch(method, url, **options)
        except ProviderError:
            self._endpoints.pop(str(place), None)
            raise

    async def _fetch(self, method: str, url: URL, **options: Any) -> Json:
        status, members = await self._request(method, url, **options)
        if status == 400 and members.get("error") == "unsupported_token_type":  # as for a JWT, at some introspectors
            raise InvalidTokenError("The issuer does not know this kind of token")
        if status != 200 or not members:
            raise ProviderError(f"{public_url(str(url))} answers {status if status != 200 else 'with no JSON object'}")
        return members

    async def _request(self, method: str, url: URL, **options: Any) -> tuple[int, Json]:
        """It follows no redirect, which could lead to plain HTTP or take the credentials elsewhere."""
        options |= {"proxy": proxy_for(self._target, url), "allow_redirects": False}
        try:
            async with (
                asyncio.timeout(REQUEST_TIMEOUT),
                new_session(self._tls) as session,
                session.request(method, url, **options) as response,
            ):
                body = await read_all(response, MAX_ANSWER)
        except NETWORK_ERRORS as error:
            cause = public_url(str(error)) or f"no answer in {REQUEST_TIMEOUT:g} s"
            raise ProviderError(f"cannot reach {public_url(str(url))}: {cause}") from None
        try:
            value = decode(bytes(body or b""))
        except NotJsonError:
            value = None
        return response.status, value if isinstance(value, dict) else {}
