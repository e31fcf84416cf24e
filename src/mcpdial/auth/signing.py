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
from ..errors import ConfigError, Option
from ..transports.targets import StrPath
from .context import read_file

KeySource = StrPath | Mapping[str, Any]

# In order of preference: the algorithm, and the type and the curve or size of its keys.
_KEYS: dict[str, tuple[Any, Any]] = {
    "ES256": ("EC", "P-256"),
    "ES384": ("EC", "P-384"),
    "ES512": ("EC", "P-521"),
    "Ed25519": ("OKP", "Ed25519"),
    "RS256": ("RSA", 2048),
    "PS256": ("RSA", 2048),
}
# Auth0 takes no longer life. It starts in the past, for a provider whose clock is behind.
ASSERTION_LIFE, CLOCK_SKEW = 300, 60
_PATH_HINT = ("For a file, pass a ", Option("path", in_python="Path"), ".")


def require_joserfc(purpose: str) -> None:
    try:
        import joserfc  # noqa: F401
    except ImportError:
        raise ConfigError(f"{purpose} needs joserfc. Install the jwt extra: mcpdial[jwt].") from None


def digest(text: str) -> str:
    return _base64url(hashlib.sha256(text.encode()).digest())


def _base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class JwtSigner:
    """Signs JWTs with one key."""

    def __init__(self, key: Any, header: Json) -> None:
        from joserfc import jws

        self._key = key
        self._header = header
        self._registry = jws.JWSRegistry(algorithms=[header["alg"]])
        self._serialize = jws.serialize_compact

    @classmethod
    def load(cls, source: KeySource, algorithm: str | None, key_id: str | None, certificate: StrPath | None) -> Self:
        require_joserfc("private_key")
        from joserfc.errors import JoseError

        content = read_file(source, "private_key") if isinstance(source, os.PathLike) else source
        key = _import(content)
        usual = next((name for name, (_, curve) in _KEYS.items() if curve == key.get("crv")), "RS256")
        header = {"typ": "JWT", "alg": algorithm or key.get("alg") or usual}
        if key_id := key_id or key.kid:
            header["kid"] = key_id
        header |= _own_thumbprints(key, content) if certificate is None else _given_thumbprints(key, certificate)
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
        start = int(time.time()) - CLOCK_SKEW
        life = {"nbf": start, "exp": start + ASSERTION_LIFE}
        return self.sign({"iss": client_id, "sub": client_id, "aud": audience, **life})


def _given_thumbprints(key: Any, certificate: StrPath) -> dict[str, str]:
    pem = read_file(certificate, "key_certificate") if isinstance(certificate, os.PathLike) else certificate
    if thumbprints := _thumbprints(key, pem):
        return thumbprints
    raise ConfigError("key_certificate has no PEM certificate that belongs to private_key.").with_hint(*_PATH_HINT)


def _own_thumbprints(key: Any, content: object) -> dict[str, str]:
    """A JWK may have thumbprints or certificates, and a PEM file may have certificates beside the key."""
    if chain := key.get("x5c"):
        content = f"-----BEGIN CERTIFICATE-----\n{chain[0]}\n-----END CERTIFICATE-----"
    return _thumbprints(key, content) | {name: key.get(name) for name in ("x5t", "x5t#S256") if key.get(name)}


def _thumbprints(key: Any, pem: Any) -> dict[str, str]:
    """The thumbprints of the key's own certificate, wherever in a chain that stands. Empty if there is none."""
    from cryptography import x509
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.hashes import SHA1, SHA256

    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        for each in x509.load_pem_x509_certificates(pem.encode() if isinstance(pem, str) else pem):
            if each.public_key() == key.public_key:
                return {"x5t": _base64url(each.fingerprint(SHA1())), "x5t#S256": _base64url(each.fingerprint(SHA256()))}
    return {}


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
    raise ConfigError("private_key is not an unencrypted private key, as PEM or a JWK.").with_hint(*_PATH_HINT)


def new_dpop_key(*accepted: list[str]) -> dict[str, str] | None:
    """A private JWK for an algorithm that is in each list that says anything, or None if there is none."""
    require_joserfc("This server wants DPoP, which")
    from joserfc import jwk

    for name, (kind, size) in _KEYS.items():
        if all(name in each for each in accepted if each):
            key: Any = jwk.generate_key(kind, size)
            return {**key.as_dict(private=True), "alg": name}
    return None


class DpopSigner:
    """Makes DPoP proofs with one key."""

    def __init__(self, private_jwk: dict[str, str]) -> None:
        require_joserfc("This login uses DPoP, which")
        key = _import({name: value for name, value in private_jwk.items() if name != "alg"})
        self.thumbprint: str = key.thumbprint()
        self._signer = JwtSigner(key, {"typ": "dpop+jwt", "alg": private_jwk["alg"], "jwk": key.as_dict(private=False)})

    def proof(self, method: str, url: URL, nonce: str | None, access_token: str | None = None) -> str:
        claims = {"htm": method, "htu": str(url).partition("#")[0].partition("?")[0]}
        if nonce:
            claims["nonce"] = nonce
        if access_token:
            claims["ath"] = digest(access_token)
        return self._signer.sign(claims)
