"""Any servers as one server, for any client: a `Server` over a hub. See docs/gateway.md."""

from .gateway import Gateway

__all__ = ["Gateway"]
