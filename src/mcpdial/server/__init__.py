"""The server framework: plain functions in, a correct server for both eras out. See docs/server/."""

from .auth.introspection import IntrospectionVerifier
from .auth.jwt import JwtVerifier
from .auth.verifier import KeyVerifier, Verifier
from .context import Context
from .errors import RpcError, ToolFailure
from .functions.results import audio, image
from .limits import Limits
from .request import Handler, Middleware, Request
from .server import Server
from .users import User

__all__ = [
    "Context",
    "Handler",
    "IntrospectionVerifier",
    "JwtVerifier",
    "KeyVerifier",
    "Limits",
    "Middleware",
    "Request",
    "RpcError",
    "Server",
    "ToolFailure",
    "User",
    "Verifier",
    "audio",
    "image",
]
