"""Runs a server's ASGI application under uvicorn."""

import asyncio
import socket
from typing import Any

import uvicorn

from ...errors import ConfigError
from ..engine import ServerEngine

# Longer than balancers keep an idle connection, so that they are the ones to close it.
IDLE_CONNECTION_LIFE = 75
BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=BACKLOG
        )
    except (OSError, OverflowError) as error:
        raise ConfigError(f"Cannot listen on port {port} of {host}: {getattr(error, 'strerror', error)}.") from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/mcp"


async def serve(application: Any, listener: socket.socket, engine: ServerEngine, stop: asyncio.Event) -> None:
    """Until `stop` is set. The streams are then ended, and the calls finished within a bound."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    config = uvicorn.Config(
        application,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=IDLE_CONNECTION_LIFE,
        timeout_graceful_shutdown=int(min(engine.limits.shutdown_time, 1e9)) + 2,
    )
    server = uvicorn.Server(config)
    serving, stopped = asyncio.Task(server.serve([listener])), asyncio.Task(stop.wait())
    try:
        await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
        server.should_exit = True
        await engine.finish_calls()
        await serving
    finally:
        stopped.cancel()
        listener.close()
