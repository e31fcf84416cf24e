"""Logs the head of each HTTP request and response, without its secrets."""

import re
from collections.abc import Mapping
from typing import Any

from aiohttp import ClientResponse
from yarl import URL

from ..._logs import http_logger
from ..._secrets import MASK, public_url
from ..._wire.codec import Json
from ..._wire.headers import purpose
from ..channel import ChannelPeer

# Any other header of a request is the user's, and may be a credential under any name.
_PROTOCOLS_OWN = re.compile(r"accept|content-type|user-agent|last-event-id|mcp-(method|name|protocol-version|param-.*)")


def log_request(peer: ChannelPeer[Any], method: str, url: URL, headers: Mapping[str, str]) -> None:
    shown = {name: value if _PROTOCOLS_OWN.fullmatch(name.lower()) else MASK for name, value in headers.items()}
    _log(peer, "sent", {"method": method, "url": public_url(str(url)), "headers": shown})


def log_response(peer: ChannelPeer[Any], response: ClientResponse) -> None:
    shown: dict[str, str] = {}
    for name, value in response.headers.items():
        is_secret = purpose(name) == "credential" or re.search("session|signature", name, re.IGNORECASE)
        value = MASK if is_secret else public_url(value)
        shown[name] = f"{shown[name]}, {value}" if name in shown else value
    _log(peer, "received", {"method": response.method, "status": response.status, "headers": shown})


def _log(peer: ChannelPeer[Any], direction: str, head: Json) -> None:
    head = peer.secrets.mask_json(head)
    text = peer.secrets.quote(repr(head), 100_000)
    http_logger.debug("%s: %s %s", peer.name, direction, text, extra={"direction": direction, "head": head})
