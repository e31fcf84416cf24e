"""The options that every way of getting a token shares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from yarl import URL

from ..errors import ConfigError
from ..transports.http.issuers import is_secure
from ..transports.targets import StrPath
from .signing import JwtSigner, KeySource, require_joserfc

_OWN_PARAMS = {
    *("client_id", "client_secret", "client_assertion", "client_assertion_type", "grant_type", "response_type"),
    *("code", "code_challenge", "code_challenge_method", "code_verifier", "redirect_uri", "state", "dpop_jkt"),
    *("assertion", "refresh_token", "resource", "scope"),
}


@dataclass(frozen=True, kw_only=True, repr=False)
class GrantSettings:
    """Who the client is, and what it asks its provider for."""

    issuer: str | None = None
    """The only authorization server to use. Secrets, keys and assertions are sent to no other, so they need it."""
    client_id: str | None = None
    client_secret: str | None = None
    private_key: KeySource | None = None
    """PEM or a JWK, or the `Path` of a file with either, to prove who the client is with a signed JWT."""
    key_id: str | None = None
    key_certificate: StrPath | None = None
    """The key's certificate as PEM, or its `Path`, for a provider that finds keys by thumbprint, as Entra does."""
    key_audience: str | None = None
    """The `aud` of that JWT, in place of the issuer."""
    algorithm: str | None = None
    auth_method: Literal["client_secret_basic", "client_secret_post"] | None = None
    scopes: str | Iterable[str] | None = None
    """What to ask for at first, in place of what the server suggests."""
    params: Mapping[str, str] = field(default_factory=dict)
    """Added to authorization and token requests, such as `audience`."""
    dpop: bool | None = None
    """Whether tokens are bound to a key. By default they are if the server takes no others."""
    resource: str | None = None
    send_resource: bool = True
    ignore_issuer_slash: bool = False
    trusted_hosts: Iterable[str] = ()
    """Hosts that metadata may name although their addresses are private."""

    def __post_init__(self) -> None:
        self._strip("issuer", "client_id", "client_secret", "key_audience", "resource")
        if self.scopes is not None:
            self._set("scopes", _words(self.scopes, "scopes"))
        self._set("trusted_hosts", tuple(host.lower() for host in _words(self.trusted_hosts, "trusted_hosts")))
        self._set("params", dict(self.params))
        for name, value in self.params.items():
            if name in _OWN_PARAMS or not isinstance(value, str):
                raise ConfigError(f"params[{name!r}] is not text, or is a parameter that mcpdial sets itself.")
        if self.issuer is not None:
            checked_url(self.issuer, "issuer")
        if self.auth_method not in (None, "client_secret_basic", "client_secret_post"):
            raise ConfigError("auth_method must be 'client_secret_basic' or 'client_secret_post'.")
        if self.client_secret and self.private_key:
            raise ConfigError("Give client_secret or private_key, not both.")
        if (self.client_secret or self.private_key) and not self.client_id:
            raise ConfigError("A client_secret or a private_key needs its client_id.")
        if self.key_certificate is not None and self.private_key is None:
            raise ConfigError("A key_certificate needs its private_key.")
        self.signer()
        if self.dpop:
            require_joserfc("DPoP")

    def signer(self) -> JwtSigner | None:
        """Files are read each time, since keys get replaced."""
        if self.private_key is None:
            return None
        return JwtSigner.load(self.private_key, self.algorithm, self.key_id, self.key_certificate)

    def _strip(self, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None:
                if not isinstance(value, str) or not value.strip():
                    raise ConfigError(f"{name} is empty, or is not text.")
                self._set(name, value.strip())

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        names = ("issuer", "client_id", "account")
        shown = (f"{name}={value!r}" for name in names if (value := getattr(self, name, None)))
        return f"{type(self).__name__}({', '.join(shown)})"


def _words(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)
    if not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{what} must be text, or a list of it.")
    return tuple(" ".join(items).split())


def checked_url(address: str, what: str) -> URL:
    try:
        if (url := URL(address)).host and is_secure(url):
            return url
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"{what} must be an https:// URL, or an http:// one on loopback.")


def same_issuer(one: str, other: str) -> bool:
    """Equal apart from a trailing slash, which makes no difference to where the metadata is."""
    return one.removesuffix("/") == other.removesuffix("/")
