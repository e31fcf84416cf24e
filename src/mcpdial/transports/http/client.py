"""HTTP itself, as MCP needs it: TLS, proxies, redirects, credentials and bounded reads."""

import asyncio
import io
import ipaddress
import logging
import time
import urllib.request
from collections.abc import Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import aiohttp
from aiohttp import ClientResponse
from multidict import CIMultiDict
from yarl import URL

from ..._logs import http_logger
from ..._secrets import Secrets, public_url
from ..._version import __version__
from ..._wire.headers import SESSION
from ..._wire.methods import CANCELLED
from ...errors import AuthError, ConfigError, Option, TransportError
from ..auth import REFUSALS
from ..channel import ChannelPeer, Exchange, HttpHead, SharedPool
from ..targets import Asgi, Http
from .causes import advice_for, cause_of
from .sockets import new_session, session_over, tls_for
from .tracing import log_request, log_response

NETWORK_ERRORS = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)
NEVER_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ClientHttpProxyError, aiohttp.InvalidURL)

MAX_REDIRECTS = 5
MAX_ERROR_BODY = 1 << 16


def media_type(response: ClientResponse) -> str:
    return response.headers.get("Content-Type", "").partition(";")[0].strip().lower()


def head_of(response: ClientResponse) -> HttpHead:
    return HttpHead(response.status, media_type(response), response.headers.get(SESSION))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_in_process(target: Http, url: URL) -> bool:
    return isinstance(target, Asgi) and same_origin(url, URL(target.url))


def asgi_session(target: Any, shared: SharedPool | None = None) -> aiohttp.ClientSession:
    """With no `shared` pool to hold the application, the session does."""
    from ..asgi.connector import AsgiConnector

    holder = shared or SharedPool()
    holder.hold = holder.hold or target.new_hold()
    return session_over(AsgiConnector(holder.hold, owns_hold=shared is None))


def proxy_for(target: Http, url: URL) -> URL | None:
    if is_in_process(target, url):
        return None
    if target.proxy:
        return URL(target.proxy)
    if is_loopback(url.host or "") or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy:
        return None
    if not proxy.startswith(("http://", "https://")) and "://" in proxy:
        raise ConfigError(f"{target}: the proxy variables name {public_url(proxy)}, which is not an HTTP proxy.")
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def same_origin(one: URL, other: URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def within_origin(url: URL, reference: str) -> URL | None:
    """Where a server's reference leads, unless that is another origin or no URL at all."""
    with suppress(ValueError):
        if same_origin(new := url.join(URL(reference)), url):
            return new
    return None


class HttpPool:
    """The connections to one server. They keep no cookie or credential, so all of a client's users share them."""

    def __init__(self, target: Http, secrets: Secrets, shared: SharedPool) -> None:
        url = URL(target.url)
        self.url = url.with_user(None).with_fragment(None)
        self.headers = CIMultiDict({"User-Agent": f"mcpdial/{__version__}"})
        if url.user or url.password:
            self.headers["Authorization"] = aiohttp.encode_basic_auth(url.user or "", url.password or "")
            secrets.add(self.headers["Authorization"], "configured")
        self.headers.update(target.headers)
        self.proxy = proxy_for(target, url)
        if self.proxy is not None:
            secrets.add(self.proxy.password or "", "configured")
        self.session = asgi_session(target, shared) if isinstance(target, Asgi) else new_session(tls_for(target))
        self.answered_at = 0.0
        self.clients: set[HttpClient] = set()


class HttpClient:
    """Talks to one origin for one user, so credentials and the user's headers can go nowhere else."""

    def __init__(self, target: Http, peer: ChannelPeer[Any]) -> None:
        self._peer = peer
        self.pool: HttpPool = peer.shared_pool.pool or HttpPool(target, peer.secrets, peer.shared_pool)
        peer.shared_pool.pool = self.pool
        self.pool.clients.add(self)
        self.url = self.pool.url
        self.identity = peer.identity
        """That of the latest message which the server accepted."""
        self._accepted_key = 0
        self._is_unused = True

    async def request(
        self, method: str, headers: Mapping[str, str], exchange: Exchange | None = None, url: URL | None = None
    ) -> ClientResponse:
        """Send the exchange's frame, or no body, and return once the answer's headers are in.

        A `Cookie` in `headers` is the session's, and is added to the user's own.
        """
        url, pool, redirects = url or self.url, self.pool, 0
        if exchange is not None and exchange.identity is not None:
            identity, users_headers = exchange.identity, exchange.headers
        else:
            identity, users_headers = self.identity, self.identity.headers
        authorizer = identity.authorizer
        tried: list[str] = []
        # Nobody waits for a cancellation, a DELETE or a GET stream, unless the stream opens the connection.
        may_prompt = self._is_unused if exchange is None else exchange.may_prompt and exchange.method is not CANCELLED
        self._is_unused = False
        if time.monotonic() - pool.answered_at > 0.005:
            await asyncio.sleep(0)  # the user may have blocked the loop, which has yet to see what the server closed
        while True:
            merged = pool.headers.copy()
            if identity.is_own:  # even with no token yet, or the request would run as the target's account
                merged.popall("Authorization", None)
            if users_headers:
                merged.update(users_headers)
            credentials = await authorizer.headers(method, url) if authorizer else {}
            merged.update(credentials)
            own_cookies = merged.get("Cookie") if "Cookie" in headers else None
            merged.update(headers)
            if own_cookies:
                merged["Cookie"] = _add_cookies(own_cookies, headers["Cookie"])
            body = None
            if exchange is not None:
                exchange.credential = credentials.get("Authorization")
                for name, value in exchange.header_overrides.items() if exchange.header_overrides else ():
                    merged.popall(name, None)
                    merged.extend({} if value is None else {name: value})
                if method == "POST":
                    body, exchange.sent = _payload(exchange.frame), True
            if is_logged := http_logger.isEnabledFor(logging.DEBUG):
                log_request(self._peer, method, url, merged)
            response = await pool.session.request(
                method, url, data=body, headers=merged, allow_redirects=False, proxy=pool.proxy
            )
            if is_logged:
                log_response(self._peer, response)
            status, pool.answered_at = response.status, time.monotonic()
            is_redirect = status in (301, 302, 307, 308) and "Location" in response.headers
            if not (is_redirect or (authorizer.is_challenge(response) if authorizer else status in REFUSALS)):
                if exchange is not None and status < 300 and exchange.key > self._accepted_key:
                    self.identity, self._accepted_key = identity, exchange.key
                if self._peer.is_traced:
                    self._peer.on_http_head(head_of(response), method, exchange)
                return response
            async with response:
                if exchange is not None and method == "POST":
                    exchange.sent = False
                if is_redirect:
                    url = self._follow(response, url, redirects)
                    redirects += 1
                elif authorizer is None or not await authorizer.recover(response, tried, may_prompt=may_prompt):
                    raise await self._denied(response, had_credentials="Authorization" in merged)

    def cookies_of(self, opening: ClientResponse) -> dict[str, str]:
        """The header for the cookies that open a session. A balancer's keeps it on the replica that has it."""
        if cookies := "; ".join(f"{name}={each.coded_value}" for name, each in opening.cookies.items()):
            self._peer.secrets.add(cookies, "session")
            return {"Cookie": cookies}
        return {}

    def _follow(self, response: ClientResponse, url: URL, redirects: int) -> URL:
        location = response.headers["Location"]
        text = f"{self._peer.name}: the server redirects "
        if (new := within_origin(url, location)) is None:
            shown = self._peer.secrets.quote(public_url(location), 200)
            text += f"to another origin, {shown}. If you trust it, use that URL."
            raise TransportError(text, status=response.status)
        if redirects == MAX_REDIRECTS:
            raise TransportError(f"{text}more than {MAX_REDIRECTS} times.", status=response.status)
        # Frameworks add or drop a trailing slash with a temporary redirect, but they mean it for good.
        if url == self.url and (response.status in (301, 308) or new.path.rstrip("/") == url.path.rstrip("/")):
            self.url = new
        return new

    async def _denied(self, response: ClientResponse, *, had_credentials: bool) -> AuthError:
        error = AuthError(str(self.status_error(response, await read_start(response))), status=response.status)
        if had_credentials:
            return error.with_hint("It did not accept the credentials: check that they are current and allow this.")
        auth = Option("auth", in_python="Http(url, auth=...) or headers={'Authorization': ...}")
        error.with_hint("Give credentials with ", auth, ".")
        return error.with_hint(
            "To log in with a browser, use ", Option("login", in_python="auth=mcpdial.auth.OAuth()"), "."
        )

    def status_error(self, response: ClientResponse, body: bytes, note: str = "") -> TransportError:
        status, quote = response.status, self._peer.secrets.quote
        text = f"{self._peer.name}: the server answered HTTP {status} {quote(response.reason or '', 60)}{note}."
        if body.strip():
            text += f" It said: {' '.join(quote(body, 300).split())}"
        return TransportError(
            text,
            may_have_run=not (400 <= status < 500),
            status=status,
            body=self._peer.secrets.mask(body.decode(errors="replace")),
            retry_after=_retry_after(response.headers.get("Retry-After", "")),
        )

    def network_error(self, error: BaseException) -> TransportError:
        name = self._peer.name
        cause = self._peer.secrets.quote(cause_of(error), 300)
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return TransportError(f"{name}: {cause}.", status=error.status)
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            untrusted = TransportError(f"{name}: the certificate is not trusted: {cause}.")
            return untrusted.with_hint(
                "For a private CA, pass ", Option("verify", in_python="Http(url, verify=path)"), "."
            )
        if isinstance(error, NEVER_CONNECTED):
            whom = "the proxy" if isinstance(error, aiohttp.ClientProxyConnectionError) else "the server"
            return TransportError(f"{name}: cannot reach {whom}: {cause}. {advice_for(error)}")
        return TransportError(f"{name}: the connection broke before the answer came: {cause}", may_have_run=True)

    async def close(self) -> None:
        self.pool.clients.discard(self)
        if not self.pool.clients:
            if self._peer.shared_pool.pool is self.pool:
                self._peer.shared_pool.pool = None
            await self.pool.session.close()


def _add_cookies(own: str, added: str) -> str:
    taken = {pair.partition("=")[0].strip() for pair in own.split(";")}
    return "; ".join([own.rstrip("; "), *(pair for pair in added.split("; ") if pair.partition("=")[0] not in taken)])


def _payload(frame: bytes) -> bytes | aiohttp.Payload:
    """aiohttp warns about a large body given as bytes, and wants it in pieces."""
    if len(frame) < 1 << 20:
        return frame
    return aiohttp.BytesIOPayload(io.BytesIO(frame))


async def read_all(response: ClientResponse, limit: int) -> bytearray | None:
    """The decompressed body, or None if it is past the limit."""
    if (response.content_length or 0) > limit and "Content-Encoding" not in response.headers:
        return None
    body, content = bytearray(), response.content
    while chunk := await content.readany():
        body += chunk
        if len(body) > limit:
            return None
    return body


async def read_start(response: ClientResponse) -> bytes:
    """As much of an error's body as comes promptly."""
    body = b""
    with suppress(*NETWORK_ERRORS):
        async with asyncio.timeout(1):
            while len(body) < MAX_ERROR_BODY and (chunk := await response.content.readany()):
                body += chunk
    return body[:MAX_ERROR_BODY]


def _retry_after(value: str) -> float | None:
    if value.isascii() and value.replace(".", "", 1).isdigit():
        return float(value)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(value):
            return max(0, mktime_tz(date) - time.time())
    return None
