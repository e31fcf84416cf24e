"""Signed JWTs: client assertions (RFC 7523) and DPoP proofs (RFC 9449). Only this file needs joserfc."""

import base64
import hashlib
import json
import os
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from yarl import URL

from .._wire.codec import Json, dump
from ..errors import ConfigError
from .host import read_file

# In order of preference: the algorithm, and the type and the curve or size of its keys.
_KEYS: dict[str, tuple[Any, Any]] = {
    "ES256": ("EC", "P-256"),
    "ES384": ("EC", "P-384"),
    "ES512": ("EC", "P-521"),
    "Ed25519": ("OKP", "Ed25519"),
    "RS256": ("RSA", 2048),
    "PS256": ("RSA", 2048),
}
ASSERTION_LIFE = 300


def require_joserfc(purpose: str) -> None:
    try:
        import joserfc  # noqa: F401
    except ImportError:
        raise ConfigError(f"{purpose} needs joserfc. Install the jwt extra: mcpdial[jwt].") from None


def digest(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).rstrip(b"=").decode()


class Signer:
    def __init__(self, key: Any, header: Json) -> None:
        from joserfc import jws

        self._key = key
        self._header = header
        self._registry = jws.JWSRegistry(algorithms=[header["alg"]])
        self._serialize = jws.serialize_compact

    @classmethod
    def load(
        cls, source: str | os.PathLike[str] | Mapping[str, Any], algorithm: str | None, key_id: str | None
    ) -> Self:
        require_joserfc("private_key")
        from joserfc.errors import JoseError

        key = _import(read_file(source, "private_key") if isinstance(source, os.PathLike) else source)
        usual = next((name for name, (_, curve) in _KEYS.items() if curve == key.get("crv")), "RS256")
        header = {"typ": "JWT", "alg": algorithm or key.get("alg") or usual}
        if key_id := key_id or key.kid:
            header["kid"] = key_id
        if header["alg"] == "none":
            raise ConfigError("private_key cannot sign with the algorithm none.")
        signer = cls(key, header)
        try:
            signer.sign({})
        except (JoseError, ValueError) as error:
            raise ConfigError(f"private_key cannot sign with the algorithm {header['alg']}: {error}") from None
        return signer

    def sign(self, claims: Json) -> str:
        claims = {"jti": secrets.token_urlsafe(16), "iat": int(time.time()), **claims}
        return self._serialize(self._header, dump(claims), self._key, registry=self._registry)

    def assertion(self, client_id: str, audience: str) -> str:
        expiry = int(time.time()) + ASSERTION_LIFE
        return self.sign({"iss": client_id, "sub": client_id, "aud": audience, "exp": expiry})


def _import(source: Any) -> Any:
    from joserfc import jwk
    from joserfc.errors import JoseError

    for kind in (jwk.ECKey, jwk.RSAKey, jwk.OKPKey):
        with suppress(JoseError, ValueError, TypeError, KeyError):  # their texts may quote the key
            if isinstance(source, str | bytes):
                source = source.strip()
                source = json.loads(source) if source[:1] in ("{", b"{") else source
            if (key := kind.import_key(source if isinstance(source, str | bytes) else dict(source))).is_private:
                return key
    raise ConfigError("private_key is not an unencrypted private key, as PEM or a JWK. For a file, pass a Path.")


def new_dpop_key(*accepted: list[str]) -> dict[str, str] | None:
    """A private JWK for an algorithm that is in each list that says anything, or None if there is none."""
    require_joserfc("This server wants DPoP, which")
    from joserfc import jwk

    for name, (kind, size) in _KEYS.items():
        if all(name in each for each in accepted if each):
            key: Any = jwk.generate_key(kind, size)
            return {**key.as_dict(private=True), "alg": name}
    return None


class Prover:
    """Makes DPoP proofs with one key."""

    def __init__(self, private_jwk: dict[str, str]) -> None:
        require_joserfc("This login uses DPoP, which")
        key = _import({name: value for name, value in private_jwk.items() if name != "alg"})
        self.thumbprint: str = key.thumbprint()
        self._signer = Signer(key, {"typ": "dpop+jwt", "alg": private_jwk["alg"], "jwk": key.as_dict(private=False)})

    def proof(self, method: str, url: URL, nonce: str | None, access_token: str | None = None) -> str:
        claims = {"htm": method, "htu": str(url).partition("#")[0].partition("?")[0]}
        if nonce:
            claims["nonce"] = nonce
        if access_token:
            claims["ath"] = digest(access_token)
        return self._signer.sign(claims)
