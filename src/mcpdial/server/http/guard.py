"""Keeps web pages from calling a server that is not theirs, also through a name that is rebound to it."""

import ipaddress
from contextlib import suppress
from functools import lru_cache
from urllib.parse import urlsplit

from ...errors import printable
from ..engine import ServerSettings
from .asgi import Headers, HttpError, Scope


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback
    return host == "localhost" or host.endswith(".localhost")


@lru_cache(maxsize=256)
def _hostname(authority: str) -> str:
    with suppress(ValueError):
        if "@" not in authority:
            return urlsplit(f"//{authority}").hostname or ""
    return ""


def _as_browsers_say(address: str) -> str:
    url = urlsplit(address.lower())
    return f"{url.scheme}://{url.netloc.removesuffix(':443' if url.scheme == 'https' else ':80')}"


class Guard:
    """Checks `Host` and `Origin`."""

    def __init__(self, settings: ServerSettings) -> None:
        self._host = urlsplit(settings.url or "").hostname
        self._origins = {_as_browsers_say(each) for each in [*settings.origins, settings.url] if each}

    def check(self, scope: Scope, headers: dict[str, str]) -> None:
        authority = headers.get("host", "")[:300].lower()
        host = _hostname(authority)
        is_known = host == self._host or is_loopback(host)
        # With no `url`, a server on another address cannot know its names.
        if not is_known and (self._host or is_loopback((scope.get("server") or [""])[0])):
            text = f"This server does not answer to the name {printable(host, 100)!r}."
            raise HttpError(403, f"{text} If that is its public name, give it url='https://that-name/mcp'.")
        origin = headers.get("origin", "").lower()
        if origin and origin not in self._origins and not (is_known and origin.partition("://")[2] == authority):
            raise HttpError(403, "Pages from this origin may not call this server. See its url= and origins=.")

    def cors_headers(self, method: str, headers: dict[str, str]) -> Headers:
        """What a browser needs to let a page from a listed origin make the request, and read the answer."""
        if headers["origin"].lower() not in self._origins:
            return ()
        granted = {"allow-origin": headers["origin"], "expose-headers": "Mcp-Session-Id, Retry-After, WWW-Authenticate"}
        if method == "OPTIONS":
            asked = headers.get("access-control-request-headers", "")
            granted |= {"allow-methods": "POST, GET, DELETE", "allow-headers": asked, "max-age": "600"}
        named = [(f"access-control-{name}".encode(), value.encode("latin-1")) for name, value in granted.items()]
        return [*named, (b"vary", b"Origin")]
