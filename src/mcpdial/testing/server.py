"""The test server, and the ways to run it."""

import asyncio
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import IO

from ..transports.custom import Transport, TransportFactory
from .local import InProcess, serve_lines
from .offerings import Offerings


class Server(Offerings, TransportFactory):
    """A test aid, not a server framework. Hand it to a client as its target, or run it over stdio or HTTP.

    `versions` are the protocol versions that it speaks, all of them by default. `received` has every message
    that it was sent, and `received_headers` the headers of every HTTP request.
    """

    def transport(self) -> Transport:
        return InProcess(self)

    def run_stdio(self, input: IO[bytes] | None = None, output: IO[bytes] | None = None) -> None:
        """Serve on stdin and stdout, or on the given streams, until the input ends."""
        if input is not None and output is not None:
            asyncio.run(serve_lines(self, input, output))
            return
        # A reader of its own: Python aborts at exit if a daemon thread is still reading sys.stdin.
        stdin, stdout = open(sys.stdin.fileno(), "rb", closefd=False), sys.stdout.buffer  # noqa: SIM115
        with redirect_stdout(sys.stderr):  # a print() in a tool must not end up among the messages
            asyncio.run(serve_lines(self, stdin, stdout))

    def serve_http(self, port: int = 0) -> AbstractContextManager[str]:
        """Serve on loopback, in a thread, for the length of a `with` block. It gives the URL."""
        from .http import serving  # which loads aiohttp

        return serving(self, port)
