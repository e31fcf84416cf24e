"""Sends a person to the provider's page, and catches the redirect that ends their visit."""

import asyncio
import os
import select
import socket
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from yarl import URL

from .._runtime.cancellation import cancel_all
from ..errors import Option
from ..transports.auth import AuthContext
from .context import auth_error, call_user

T = TypeVar("T")

_PAGE_HEADERS = {"Cache-Control": "no-store", "Connection": "close"}


class Redirect(NamedTuple):
    """Where a person comes back to, and how to send them to the provider's page."""

    uri: str
    visit: Callable[[str, str], Awaitable[dict[str, str]]]
    """From the page's URL and the login's state to the query of the redirect that has this state."""


def read_redirect(address: str, state: str) -> dict[str, str] | None:
    """The query of a URL, or None if it does not belong to this login."""
    pairs = parse_qsl(address.strip().strip("\"'<>").partition("#")[0].split("?", 1)[-1], keep_blank_values=True)
    query = dict(pairs)
    return query if query.get("state") == state and len(query) == len(set(pairs)) else None


def user_redirect(context: AuthContext, uri: str, function: Callable[[str], Any], seconds: float) -> Redirect:
    async def visit(url: str, state: str) -> dict[str, str]:
        address = await call_user(context, "the redirect function", function, url, seconds=seconds)
        if (query := read_redirect(str(address), state)) is None:
            raise auth_error(context, "the redirect function did not return a URL with this login's state.")
        return query

    return Redirect(uri, visit)


@contextmanager
def browser_redirect(context: AuthContext, uri: str | None, earlier_port: int) -> Iterator[Redirect]:
    """Listens on loopback. Port 0 is the earlier port if that is free, and otherwise any."""
    url = URL(uri or "http://127.0.0.1:0/callback")
    address = "127.0.0.1" if "localhost" in (url.host or "") else url.host or ""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    for port in [url.port] if url.port else [earlier_port, 0]:
        try:
            listener = socket.create_server((address, port), family=family)
            break
        except OSError as error:
            cause = str(error)
    else:
        text = f"cannot listen at {url} for the redirect: {cause}."
        raise auth_error(context, text, "Free the port, or change ", Option("redirect_uri"), ".")
    with listener:
        uri = uri if uri and url.port else str(url.with_port(listener.getsockname()[1]))
        yield Redirect(uri, partial(_visit_in_browser, context.name, uri, listener))


async def _visit_in_browser(server: str, uri: str, listener: socket.socket, url: str, state: str) -> dict[str, str]:
    from aiohttp import web

    arrivals: asyncio.Queue[dict[str, str]] = asyncio.Queue(1)

    def offer(address: str) -> bool:
        query = read_redirect(address, state)
        if query is not None and arrivals.empty():
            arrivals.put_nowait(query)
        return query is not None

    async def handle(request: web.BaseRequest) -> web.Response:
        # Any page can make the browser call this port, so a stray request does not end the login.
        if not offer(request.raw_path):
            return web.Response(status=400, text="This is not the login that is under way.", headers=_PAGE_HEADERS)
        return web.Response(text="You can close this tab, and go back to the program.", headers=_PAGE_HEADERS)

    runner = web.ServerRunner(web.Server(handle, access_log=None, max_line_size=1 << 16), shutdown_timeout=1)
    await runner.setup()
    opening = asyncio.Task(_open_page(server, uri, url, offer))
    try:
        await web.SockSite(runner, listener.dup()).start()
        return await arrivals.get()
    finally:
        opening.cancel()
        await runner.cleanup()
        await cancel_all([opening])


async def _open_page(server: str, uri: str, url: str, offer: Callable[[str], bool]) -> None:
    _tell_user(f"To log in to {server}, open this address in a browser:\n\n    {url}\n")
    is_open = _has_display() and await _in_thread(lambda: webbrowser.open(url))
    if is_open and "SSH_CONNECTION" not in os.environ:  # over SSH it may be on a screen that nobody sees
        return
    # Input that is not a terminal is the program's own data.
    with suppress(OSError, ValueError):
        if sys.stdin and sys.stdin.isatty():
            _tell_user("If the browser ends on a page that does not load, paste its address here.")
            while (line := await _typed_line()) and not offer(line):
                _tell_user(f"That is not the end of this login. The address starts with {uri}")


def _has_display() -> bool:
    """Without one, `webbrowser` would take over the terminal with a text browser."""
    return sys.platform in ("win32", "darwin") or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))


def _tell_user(text: str) -> None:
    if sys.stderr is not None:
        print(text, file=sys.stderr, flush=True)


async def _typed_line() -> str | None:
    """Reads only once there is input, so that no reader is left behind to take the program's next line."""
    while not _has_input():
        await asyncio.sleep(0.05)
    return await _in_thread(sys.stdin.readline)


def _has_input() -> bool:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.kbhit()
    return bool(select.select([sys.stdin], [], [], 0)[0])


async def _in_thread(function: Callable[[], T]) -> T | None:
    """None if it fails. The thread is a daemon, since some browsers return only when they are closed."""
    loop = asyncio.get_running_loop()
    outcome: asyncio.Queue[T | None] = asyncio.Queue()

    def work() -> None:
        result = None
        with suppress(Exception):
            result = function()
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(outcome.put_nowait, result)

    threading.Thread(target=work, name="mcpdial-login", daemon=True).start()
    return await outcome.get()
