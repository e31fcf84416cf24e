"""Ways to reach a server. Each is loaded when first used, since aiohttp alone takes longer than a call."""

from typing import Any

from .channel import Channel, ChannelPeer
from .custom import Transport, TransportFactory
from .targets import Asgi, Http, Stdio, Target

__all__ = ["Asgi", "Http", "Stdio", "Target", "Transport"]


def new_channel(target: Target, peer: ChannelPeer[Any], *, old_sse: bool = False) -> Channel:
    if isinstance(target, Stdio | Http) and target.channel_factory:
        return target.channel_factory(peer, old_sse)
    if isinstance(target, Stdio):
        from .stdio.channel import StdioChannel

        return StdioChannel(target, peer)
    if isinstance(target, Http):
        from .http.old_sse import OldSseChannel
        from .http.streamable import StreamableChannel

        return (OldSseChannel if old_sse else StreamableChannel)(target, peer)
    from .adapter import AdapterChannel

    return AdapterChannel(target.transport() if isinstance(target, TransportFactory) else target, peer)
