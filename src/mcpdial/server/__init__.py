"""The server framework: plain functions in, a correct server for both eras out. See docs/server/."""

from .context import Context
from .errors import RpcError, ToolFailure
from .functions.results import audio, image
from .limits import Limits
from .request import Handler, Middleware, Request
from .server import Server

__all__ = [
    "Context",
    "Handler",
    "Limits",
    "Middleware",
    "Request",
    "RpcError",
    "Server",
    "ToolFailure",
    "audio",
    "image",
]
