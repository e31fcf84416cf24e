"""The Model Context Protocol for Python: a client, a server framework, a gateway and a command line.

This module has the client's side. `Client` and `AsyncClient` reach one server, `Hub` and `AsyncHub` several, and a
`Toolbox` puts their tools in front of a model. `mcpdial.server` is for writing servers, `mcpdial.gateway` serves any
servers as one, `mcpdial.auth` has credentials, and `mcpdial.testing` a test server and recordings.

The manual starts at docs/README.md.
"""

# ruff: noqa: F403

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from ._version import __version__ as __version__
from .errors import *
from .transports import *
from .types import *

# These are loaded on first use, so that a server, or a program with one client, does not pay for the rest.
_LAZY = {
    "client.async_client": "AsyncClient",
    "client.blocking": "Client",
    "client.options": "CallOptions ClientOptions UserOptions",
    "client.subscription": "AsyncSubscription Subscription",
    "config": "Approvals ConfigEntry ConfigFile ConfigInput ServerSetup find_configs read_config",
    "hub": "AsyncHub AsyncHubSubscription Hub HubEvent HubOptions HubPrompt HubResource HubResourceTemplate "
    "HubSkill HubSubscription HubTask HubTool HubUserOptions ServerOptions ServerStatus",
    "toolbox": "AsyncToolbox CallProgress ModelTools ToolCall ToolOptions Toolbox",
}

if TYPE_CHECKING:
    from .client.async_client import AsyncClient as AsyncClient
    from .client.blocking import Client as Client
    from .client.options import CallOptions as CallOptions
    from .client.options import ClientOptions as ClientOptions
    from .client.options import UserOptions as UserOptions
    from .client.subscription import AsyncSubscription as AsyncSubscription
    from .client.subscription import Subscription as Subscription
    from .config import *
    from .hub import *
    from .toolbox import *
else:
    _PACKAGE_OF = {name: package for package, names in _LAZY.items() for name in names.split()}
    __all__ = sorted(["__version__", *_PACKAGE_OF, *(name for name in globals() if name[0].isupper())])
    __all__.remove("TYPE_CHECKING")

    def __getattr__(name):
        if name not in _PACKAGE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(f".{_PACKAGE_OF[name]}", __name__), name)

    def __dir__():
        return sorted({*globals(), *__all__})
