"""The sockets under HTTP: their pool, their TLS settings, and their end."""

import asyncio
import errno
import math
import os
import socket
import ssl
import sys
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver

from ..._wire.codec import NotJsonError, decode
from ...errors import ConfigError
from ..channel import shrink_reads
from ..forking import private_files
from ..targets import Http

# Servers close idle connections after as little as 2 s. A request sent at that moment is lost, and nobody
# can tell whether it ran, so the client always lets go first.
IDLE_CONNECTION_LIFE = 1.5
# Nothing else tells a quiet stream from one that a NAT or a balancer has dropped. Systems wait two hours by default.
KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_PROBES = 30, 10, 3
# Calls leave this many descriptors to the program, and to the messages that other calls wait for. A pool may take
# its first few sockets even from those, so that one busy server cannot shut out the rest.
SPARE_DESCRIPTORS, ASSURED_SOCKETS = 64, 4
# Descriptors are freed all over the program, and nothing announces it.
DESCRIPTOR_POLL = 0.005

_may_take_spare: ContextVar[bool] = ContextVar("may_take_spare", default=False)


class _Connector(aiohttp.TCPConnector):
    """aiohttp's pool, made to account for each socket."""

    def __init__(self, tls: ssl.SSLContext | bool, resolver: AbstractResolver | None) -> None:
        self._sockets: WeakSet[socket.socket] = WeakSet()
        self._transports: WeakSet[asyncio.Transport] = WeakSet()
        self._queue = asyncio.Lock()  # of the calls that wait for a descriptor
        super().__init__(
            limit=0, keepalive_timeout=IDLE_CONNECTION_LIFE, ssl=tls, resolver=resolver, socket_factory=self._new_socket
        )

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        with private_files() as private:
            private.add(new := socket.socket(*address[:3]))
        if not (_may_take_spare.get() or self._may_keep(new)):
            new.close()
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        self._sockets.add(new)
        _keep_alive(new)
        return new

    def _may_keep(self, new: socket.socket) -> bool:
        """A new descriptor gets the lowest free number, which so tells how many are left."""
        return new.fileno() < _descriptor_limit() - SPARE_DESCRIPTORS or self._count_sockets() < ASSURED_SOCKETS

    def _count_sockets(self) -> int:
        return sum(each.fileno() >= 0 for each in self._sockets)

    def _has_room(self) -> bool:
        if any(self._conns.values()):  # aiohttp's idle connections
            return True
        try:
            with socket.socket() as probe:
                return self._may_keep(probe)
        except OSError:
            return not _is_any_socket_open()  # with none to wait for, the attempt will say what is wrong

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        """Waits its turn when descriptors run short, for as long as the caller's deadline allows."""
        is_short = self._queue.locked()
        while True:
            is_urgent = is_short and not await _is_call(req)
            if is_short and not is_urgent:
                async with self._queue:
                    while not self._has_room():
                        await asyncio.sleep(DESCRIPTOR_POLL)
            token = _may_take_spare.set(is_urgent)
            try:
                connection = await super().connect(req, *args, **options)
            except aiohttp.ClientConnectorError as error:
                if error.errno not in (errno.EMFILE, errno.ENFILE) or (is_short and not _is_any_socket_open()):
                    raise
            else:
                shrink_reads(transport := connection.transport)
                if sys.platform == "win32" and transport is not None:
                    self._transports.add(transport)
                return connection
            finally:
                _may_take_spare.reset(token)
            await asyncio.sleep(DESCRIPTOR_POLL if is_short else 0)
            is_short = True

    async def close(self, *, abort_ssl: bool = False) -> None:
        try:
            await super().close(abort_ssl=abort_ssl)
        except asyncio.CancelledError:
            # The end of `asyncio.run` may cancel just aiohttp's own task, and must not cost an answer that was read.
            if (task := asyncio.current_task()) is None or task.cancelling():
                raise
        # A TLS connection that was given up earlier waits for the server's goodbye, and would outlive the loop.
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        for transport in self._transports:  # on Windows a shutdown does not end a read that is under way
            with suppress(AttributeError):  # from an older asyncio, if it has been closed twice
                transport.abort()
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                while self._count_sockets():
                    await asyncio.sleep(0.001)


def _descriptor_limit() -> float:
    limit = -1 if sys.platform == "win32" else os.sysconf("SC_OPEN_MAX")  # type: ignore[attr-defined, unused-ignore]
    return math.inf if limit < 0 else limit


def _is_any_socket_open() -> bool:
    """Of any client in this process."""
    with private_files() as files:
        return any(isinstance(each, socket.socket) and each.fileno() >= 0 for each in files)


async def _is_call(request: aiohttp.ClientRequest) -> bool:
    """Nothing else may queue: the open calls may all be waiting for a response or a cancellation of the client's."""
    try:
        message = decode(await request.body.as_bytes()) if isinstance(request.body, aiohttp.Payload) else None
    except NotJsonError:
        return False
    return isinstance(message, dict) and "method" in message and "id" in message


def _keep_alive(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    idle = "TCP_KEEPALIVE" if sys.platform == "darwin" else "TCP_KEEPIDLE"
    for name, value in {
        idle: KEEPALIVE_IDLE,
        "TCP_KEEPINTVL": KEEPALIVE_INTERVAL,
        "TCP_KEEPCNT": KEEPALIVE_PROBES,
    }.items():
        with suppress(AttributeError, OSError):  # not every system has each
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def new_session(tls: ssl.SSLContext | bool, resolver: AbstractResolver | None = None) -> aiohttp.ClientSession:
    return session_over(_Connector(_shared_system_tls() if tls is True and _has_system_store() else tls, resolver))


def session_over(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    """A session with every limit and deadline left to the caller."""
    return aiohttp.ClientSession(
        connector=connector,
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=1 << 16,
    )


def _has_system_store() -> bool:
    """Whether the system, and not OpenSSL, should judge certificates.

    Only macOS needs it. On Linux and Windows `ssl` loads the system's CAs by itself. There truststore would load them
    again for every connection, or, under wine, accept a certificate from an unknown CA.
    """
    is_overridden = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return sys.platform == "darwin" and not is_overridden


def _system_tls() -> ssl.SSLContext:
    """python.org's build for macOS has no CAs of its own, and a company's are in the Keychain."""
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["http/1.1"])
    return context


_shared_system_tls = cache(_system_tls)


def tls_for(target: Http) -> ssl.SSLContext | bool:
    verify, cert = target.verify, target.cert
    if cert is None and isinstance(verify, bool | ssl.SSLContext):
        return verify
    try:
        if isinstance(verify, ssl.SSLContext):
            context = verify
        elif isinstance(verify, bool):
            context = _system_tls() if verify and _has_system_store() else ssl.create_default_context()
            if not verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        elif os.path.isdir(verify):
            context = ssl.create_default_context(capath=verify)
        else:
            context = ssl.create_default_context(cafile=verify)
        if cert is not None:
            # An empty password, or OpenSSL would wait for one on the terminal.
            certificate, key = cert if isinstance(cert, tuple) else (cert, None)
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise ConfigError(f"{target}: cannot load verify={verify!r} or cert={cert!r}: {error}") from None
    return context
