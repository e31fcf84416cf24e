"""An ASGI application as a server: aiohttp and uvicorn speak HTTP to each other, over a connection in memory."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

AsgiApp: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]
