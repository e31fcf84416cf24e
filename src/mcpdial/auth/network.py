"""Requests to addresses that a server's metadata names, and the rules for which of them may be reached.

A name is resolved once, and the connection goes to the addresses that were checked.
"""

import asyncio
import ipaddress
import socket
import ssl
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

import msgspec
from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from .._secrets import public_url
from .._version import __version__
from .._wire.codec import Json, NotJsonError, decode
from ..errors import AuthError, Option
from ..transports.auth import AuthContext
from ..transports.http.causes import cause_of
from ..transports.http.client import (
    MAX_REDIRECTS,
    NETWORK_ERRORS,
    asgi_session,
    is_in_process,
    is_loopback,
    proxy_for,
    read_all,
    same_origin,
)
from ..transports.http.issuers import is_secure
from ..transports.http.sockets import new_session, tls_for
from ..transports.targets import Http
from .context import auth_error

T = TypeVar("T")

REQUEST_TIMEOUT = 30.0
MAX_ANSWER = 1 << 20
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class Answer(NamedTuple):
    """An HTTP response from an OAuth endpoint, with its body parsed."""

    url: URL
    status: int
    headers: CIMultiDictProxy[str]
    members: Json
    """The members of a JSON object or a form, without nulls. Empty for any other body."""

    @property
    def is_transient(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)


class Network:
    """Makes the OAuth requests for one server, to those addresses that pass the checks."""

    def __init__(self, target: Http, context: AuthContext, trusted_hosts: Collection[str]) -> None:
        self.context = context
        self.server = URL(target.url).with_user(None).with_fragment(None)
        self._target = target
        self._trusted_hosts = trusted_hosts

    def error(self, text: str, *hint: str | Option) -> AuthError:
        return auth_error(self.context, text, *hint)

    def parse(self, address: str, base: URL | None = None) -> URL:
        """An address that is fit to be an OAuth endpoint."""
        try:
            url = base.join(URL(address)) if base else URL(address)
            if url.host and url.port and not (url.user or url.password) and is_secure(url):
                return url
        except ValueError:
            pass
        rule = "OAuth addresses must be https:// URLs, or http:// ones on loopback, with no user name."
        raise self.error(f"refusing to use {public_url(address)[:200]!r}. {rule}")

    async def check_address(self, url: URL, named_by: URL) -> list[ResolveResult]:
        """Refuse a private address that an outside party has named. Returns the resolved addresses, if any."""
        host = url.raw_host or ""
        if same_origin(url, self.server) or url.host in self._trusted_hosts:
            return []
        is_local = is_loopback(self.server.host or "") and (
            is_loopback(named_by.host or "") or same_origin(url, named_by)
        )
        found: list[ResolveResult] = []
        try:
            addresses = [ipaddress.ip_address(host)]
        except ValueError:
            try:
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    found = await ThreadedResolver().resolve(host, url.port or 0, socket.AF_UNSPEC)
            except (OSError, UnicodeError) as error:
                if proxy_for(self._target, url) is None:  # behind a proxy, outside names may not resolve
                    raise self.error(f"cannot find the host {host}: {str(error) or 'timed out'}") from None
            addresses = [ipaddress.ip_address(each["host"]) for each in found]
        if not all(_is_allowed(each, is_local) for each in addresses) or (is_loopback(host) and not is_local):
            text = f"refusing to contact {host}: {named_by.host} names it, but it is a loopback, link-local or private"
            option = Option("trusted_hosts", [self.context.secrets.quote(url.host or "")])
            raise self.error(f"{text} address.", "If you trust it, pass ", option, ".")
        return found

    async def request(
        self, method: str, address: str, named_by: URL, headers: Mapping[str, str] | None = None, **body: Any
    ) -> Answer:
        url = self.parse(address)
        for _ in range(MAX_REDIRECTS + 1):
            answer = await self._send(method, url, await self.check_address(url, named_by), headers or {}, body)
            if answer.status not in (301, 302, 303, 307, 308) or "Location" not in answer.headers:
                return answer
            named_by, url = url, self.parse(answer.headers["Location"], url)
            if method != "GET" and not same_origin(url, named_by):
                raise self.error(f"{shown(named_by)} redirects to {shown(url)}, where no credentials may go.")
        raise self.error(f"{shown(url)} redirects more than {MAX_REDIRECTS} times.")

    async def _send(
        self, method: str, url: URL, addresses: list[ResolveResult], headers: Mapping[str, str], body: Json
    ) -> Answer:
        merged = CIMultiDict({"User-Agent": f"mcpdial/{__version__}"})
        tls, proxy = tls_for(self._target), proxy_for(self._target, url)
        if same_origin(url, self.server):  # a gateway in front of the server may want the user's headers
            merged.update(self._target.headers)
            merged.popall("Authorization", None)
        elif isinstance(tls, ssl.SSLContext) and tls is not self._target.verify:
            tls.load_default_certs()  # a server with a private CA may well use a public provider
        merged.update({"Accept": "application/json", **headers})
        resolver = _PinnedResolver(addresses) if addresses and not proxy else None
        is_own = is_in_process(self._target, url)
        try:
            async with (
                asyncio.timeout(REQUEST_TIMEOUT) as limit,
                asgi_session(self._target) if is_own else new_session(tls, resolver) as session,
                session.request(method, url, headers=merged, proxy=proxy, allow_redirects=False, **body) as response,
            ):
                content = await read_all(response, MAX_ANSWER)
        except NETWORK_ERRORS as error:
            cause = f"no answer in {REQUEST_TIMEOUT:g} s" if limit.expired() else cause_of(error)
            raise self.error(f"cannot reach {shown(url)}: {cause}") from None
        if content is None:
            raise self.error(f"{shown(url)} sent more than {MAX_ANSWER:,} bytes.")
        return Answer(url, response.status, response.headers, read_members(bytes(content)))

    def convert(self, answer: Answer, kind: type[T]) -> T:
        try:
            return msgspec.convert(answer.members, kind, strict=False)
        except msgspec.ValidationError as error:
            raise self.error(f"the answer from {shown(answer.url)} is malformed: {error}.") from None


class _PinnedResolver(ThreadedResolver):
    """Resolves any name to the addresses that were checked."""

    def __init__(self, addresses: list[ResolveResult]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        return self._addresses


def _is_allowed(address: ipaddress.IPv4Address | ipaddress.IPv6Address, is_local: bool) -> bool:
    if isinstance(address, ipaddress.IPv6Address):
        if address.ipv4_mapped or address in _NAT64:
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local:
            return is_local
        else:
            address = address.sixtofour or address
    if is_local:
        return not address.is_link_local  # where clouds keep their credentials
    return address.is_global and not (address.is_multicast or address.is_reserved)


def shown(url: URL) -> str:
    return public_url(str(url))[:200]


def read_members(body: bytes) -> Json:
    try:
        value = decode(body)
    except NotJsonError:
        return dict(parse_qsl(body.decode(errors="replace").strip()))
    return {name: each for name, each in value.items() if each is not None} if isinstance(value, dict) else {}
