"""The sockets under HTTP: their pool, their TLS settings, and their end."""

import asyncio
import os
import socket
import ssl
import sys
from contextlib import suppress
from typing import Any
from weakref import WeakSet

import aiohttp
from aiohttp.abc import AbstractResolver

from ..errors import ConfigError
from .channel import shrink_reads
from .forking import private_files
from .targets import Http

# Servers close idle connections after as little as 2 s. A request sent at that moment is lost, and nobody
# can tell whether it ran, so the client always lets go first.
IDLE_CONNECTION_LIFE = 1.5
# Nothing else tells a quiet stream from one that a NAT or a balancer has dropped. Systems wait two hours by default.
KEEPALIVE_IDLE, KEEPALIVE_INTERVAL, KEEPALIVE_PROBES = 30, 10, 3


class _Connector(aiohttp.TCPConnector):
    def __init__(self, tls: ssl.SSLContext | bool, resolver: AbstractResolver | None) -> None:
        self._sockets: WeakSet[socket.socket] = WeakSet()
        super().__init__(
            limit=0, keepalive_timeout=IDLE_CONNECTION_LIFE, ssl=tls, resolver=resolver, socket_factory=self._new_socket
        )

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        with private_files() as private:
            private.add(new := socket.socket(*address[:3]))
        self._sockets.add(new)
        _keep_alive(new)
        return new

    async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
        connection = await super().connect(*args, **options)
        shrink_reads(connection.transport)
        return connection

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
        with suppress(TimeoutError):
            async with asyncio.timeout(0.1):
                while any(each.fileno() >= 0 for each in self._sockets):
                    await asyncio.sleep(0.001)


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
    """A session with every limit and deadline left to the caller."""
    return aiohttp.ClientSession(
        connector=_Connector(tls, resolver),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=1 << 16,
    )


def tls_for(target: Http) -> ssl.SSLContext | bool:
    verify, cert = target.verify, target.cert
    if cert is None and isinstance(verify, bool | ssl.SSLContext):
        return verify
    try:
        if isinstance(verify, ssl.SSLContext):
            context = verify
        elif isinstance(verify, bool):
            context = ssl.create_default_context()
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
