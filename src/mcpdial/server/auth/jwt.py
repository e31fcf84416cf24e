"""Verifies JWTs with the keys that their issuer publishes."""

import asyncio
import importlib.util
import math
import ssl
from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from time import monotonic
from typing import Any

from ..._logs import logger
from ..._wire.codec import Json, NotJsonError, decode
from ...errors import ConfigError
from ..errors import ProviderError
from .issuer import IssuerVerifier, ToUser
from .verifier import MAX_TOKEN, InvalidTokenError

# Each needs a private key to sign, so the published key cannot make a token.
ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519")
CACHE_TIME = 60
# The keys are fetched again after the first time. While that fails, they stay in use until the second.
KEYS_FRESH_FOR, KEYS_USABLE_FOR = 600, 86400
# Between two fetches for tokens that no known key has signed, and after one that has failed.
PAUSE = 5


class JwtVerifier(IssuerVerifier):
    """Takes the JWTs that `issuer` has signed for this server: for its `url`, unless `audience` names others.

    The keys are found through the issuer's metadata, or at `jwks_url`. `verify` is as a client's.
    """

    def __init__(
        self,
        issuer: str,
        *,
        scopes: str | Iterable[str] = (),
        audience: str | Iterable[str] | None = None,
        to_user: ToUser | None = None,
        algorithms: Iterable[str] = ALGORITHMS,
        jwks_url: str | None = None,
        verify: bool | str | PathLike[str] | ssl.SSLContext = True,
    ) -> None:
        if importlib.util.find_spec("joserfc") is None:
            raise ConfigError("JwtVerifier needs joserfc. Install the jwt extra: mcpdial[jwt].")
        from joserfc import jws

        from .provider import checked_address

        super().__init__(
            issuer, audience=audience, scopes=scopes, to_user=to_user, cache_time=CACHE_TIME, verify=verify
        )
        self._algorithms = [algorithms] if isinstance(algorithms, str) else list(algorithms)
        if not self._algorithms or not set(self._algorithms) <= set(ALGORITHMS):
            raise ConfigError(f"algorithms must be some of {', '.join(ALGORITHMS)}.")
        # Entra, for one, adds members of its own to the header.
        self._registry = jws.JWSRegistry(algorithms=self._algorithms, strict_check_header=False)
        # The library's own limits are too low for a chain of certificates, or a user with many groups.
        self._registry.max_header_length = self._registry.max_payload_length = MAX_TOKEN
        self._jwks_url = None if jwks_url is None else checked_address(jwks_url, "jwks_url")
        self._keys: list[Any] = []
        self._failure: str | None = None
        self._fetched_at = self._failed_at = self._missed_at = -math.inf

    async def _claims_of(self, token: str) -> Json:
        from joserfc import jws
        from joserfc.errors import JoseError

        malformed = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError)
        try:
            signed = jws.extract_compact(token.encode(), registry=self._registry)
            algorithm, key_id, claims = signed.protected["alg"], signed.protected.get("kid"), {**decode(signed.payload)}
        except (*malformed, NotJsonError):
            raise InvalidTokenError("The token is not a JWT") from None
        if algorithm not in self._algorithms:
            raise InvalidTokenError("The token is signed with an algorithm that this server does not take")
        self._check_issuer(claims)  # another's token is no reason to fetch keys

        def is_signed() -> bool:
            for key in self._keys_called(key_id):
                with suppress(*malformed):  # the key is for another algorithm or use
                    if jws.validate_compact(signed, key, registry=self._registry):
                        return True
            return False

        if is_stale := monotonic() > self._fetched_at + KEYS_FRESH_FOR:
            await self._refresh(waits=self._failure is None)  # in an outage, a token with a known key is not held up
        if is_signed():
            return claims
        # The issuer may have a new key, also under an old id or none.
        if self._failure is not None or (not is_stale and monotonic() > self._missed_at + PAUSE):
            await self._refresh(waits=True)
            self._missed_at = monotonic()
            if is_signed():
                return claims
        if self._failure is not None and not self._keys_called(key_id):
            raise ProviderError(self._failure)
        raise InvalidTokenError("The token is not signed with one of the issuer's keys")

    def _keys_called(self, key_id: Any) -> list[Any]:
        are_usable = monotonic() < self._fetched_at + KEYS_USABLE_FOR
        return [key for key in self._keys if are_usable and key_id in (None, key.kid)]

    async def _refresh(self, *, waits: bool) -> None:
        if monotonic() > self._failed_at + PAUSE:
            fetching = self._once("keys", self._fetch_keys)
            if waits:
                await asyncio.shield(fetching)

    async def _fetch_keys(self) -> None:
        try:
            published = await self._provider.fetch("GET", self._jwks_url or "jwks_uri")
            if not (keys := _usable_keys(published.get("keys"))):
                raise ProviderError("the issuer publishes no key that can be used")
        except ProviderError as error:
            if self._failure is None:
                logger.warning("The issuer's keys cannot be fetched: %s", error)
            self._failure, self._failed_at = str(error), monotonic()
        else:
            self._keys, self._failure, self._fetched_at = keys, None, monotonic()


def _usable_keys(published: Any) -> list[Any]:
    from joserfc import jwk
    from joserfc.errors import JoseError

    keys = []
    for each in published if isinstance(published, list) else ():
        with suppress(JoseError, ValueError, TypeError, KeyError):  # one odd key must not lock everyone out
            if each["kty"] != "oct":
                keys.append(jwk.import_key(each))
    return keys
