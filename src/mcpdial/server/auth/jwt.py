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
from .issuer import IssuerVerifier
from .verifier import InvalidTokenError

# Each needs a private key to sign, so the published key cannot make a token.
ALGORITHMS = (*(f"{kind}{bits}" for kind in ("RS", "PS", "ES") for bits in (256, 384, 512)), "EdDSA", "Ed25519")
CACHE_TIME = 60
# The keys are fetched again after the first time. While that fails, they stay in use until the second.
KEYS_FRESH_FOR, KEYS_USABLE_FOR = 600, 86400
# Between two fetches for unknown key ids, and after one that has failed.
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
        algorithms: Iterable[str] = ALGORITHMS,
        jwks_url: str | None = None,
        verify: bool | str | PathLike[str] | ssl.SSLContext = True,
    ) -> None:
        if importlib.util.find_spec("joserfc") is None:
            raise ConfigError("JwtVerifier needs joserfc. Install the jwt extra: mcpdial[jwt].")
        from joserfc import jws

        from .provider import checked_address

        super().__init__(issuer, audience=audience, scopes=scopes, cache_time=CACHE_TIME, verify=verify)
        self._algorithms = [algorithms] if isinstance(algorithms, str) else list(algorithms)
        if not self._algorithms or not set(self._algorithms) <= set(ALGORITHMS):
            raise ConfigError(f"algorithms must be some of {', '.join(ALGORITHMS)}.")
        # Entra, for one, adds members of its own to the header.
        self._registry = jws.JWSRegistry(algorithms=self._algorithms, strict_check_header=False)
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
            algorithm, key_id, claims = signed.protected["alg"], signed.protected.get("kid"), decode(signed.payload)
        except (*malformed, NotJsonError):
            raise InvalidTokenError("The token is not a JWT") from None
        if algorithm not in self._algorithms:
            raise InvalidTokenError("The token is signed with an algorithm that this server does not take")
        for key in await self._keys_called(key_id):
            with suppress(*malformed):  # the key is for another algorithm or use
                if isinstance(claims, dict) and jws.validate_compact(signed, key, registry=self._registry):
                    return claims
        raise InvalidTokenError("The token is not signed with one of the issuer's keys")

    async def _keys_called(self, key_id: Any) -> list[Any]:
        def known() -> list[Any]:
            are_usable = monotonic() < self._fetched_at + KEYS_USABLE_FOR
            return [key for key in self._keys if are_usable and key_id in (None, key.kid)]

        now = monotonic()
        is_stale, is_new = now > self._fetched_at + KEYS_FRESH_FOR, not known()
        if now > self._failed_at + PAUSE and (is_stale or (is_new and now > self._missed_at + PAUSE)):
            fetching = self._once("keys", self._fetch_keys)
            if is_new or self._failure is None:  # during an outage, a token with a known key does not wait
                await asyncio.shield(fetching)
            if not is_stale:
                self._missed_at = monotonic()
        if not (keys := known()) and self._failure is not None:
            raise ProviderError(self._failure)
        return keys

    async def _fetch_keys(self) -> None:
        try:
            url = self._jwks_url or await self._provider.endpoint("jwks_uri")
            if not (keys := _usable_keys((await self._provider.fetch("GET", url)).get("keys"))):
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
