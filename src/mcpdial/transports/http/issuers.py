"""The addresses of an OAuth issuer, for a client that logs in and for a server that checks tokens."""

from yarl import URL

from .client import is_loopback


def is_secure(url: URL) -> bool:
    return url.scheme == "https" or (url.scheme == "http" and is_loopback(url.host or ""))


def metadata_addresses(issuer: URL) -> list[str]:
    """In the specification's order."""
    origin, path = issuer.origin(), issuer.raw_path.rstrip("/")
    names = ("oauth-authorization-server", "openid-configuration")
    addresses = [f"{origin}/.well-known/{name}{path}" for name in names]
    return [*addresses, f"{origin}{path}/.well-known/openid-configuration"] if path else addresses
