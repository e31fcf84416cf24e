"""A legacy session's id holds its handshake, signed, so that any replica with the secret can serve it."""

import secrets
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._wire.codec import dump
from ..request import Client
from ..signing import Signer

FORMAT = 1
# Of the client's capabilities and identity. An id is then under 1,100 characters, which proxies take in a header.
MAX_HANDSHAKE = 600
# The ends of so many sessions share a record. Redis packs a hash of up to 128 short fields into a few bytes for each.
GROUP_SIZE = 100


class Handshake(NamedTuple):
    """What an id holds."""

    client: Client
    owner: str | None
    replica: str
    expires_at: int


def key_of(session_id: str) -> str:
    """The part that names a session in tables and in the store."""
    return session_id.partition(".")[0]


def new_keys() -> Iterator[str]:
    """Each has its group, its place in that, and a random part."""
    while True:
        group = secrets.token_hex(8)
        yield from (f"{group}-{place}-{secrets.token_hex(8)}" for place in range(GROUP_SIZE))


def place_of(key: str) -> tuple[str, str]:
    """Its group, and its place in that."""
    group, _, rest = key.partition("-")
    return group, rest.partition("-")[0]


def write_id(signer: Signer, key: str, user_id: str | None, handshake: Handshake) -> str:
    client, rest = handshake.client, handshake[1:]
    said = next(each for each in _ever_shorter(client) if len(dump(each)) <= MAX_HANDSHAKE)
    return f"{key}.{signer.sign(_purpose(key, user_id), [FORMAT, client.version, *said, *rest])}"


def read_id(signer: Signer, session_id: str, user_id: str | None) -> Handshake | None:
    """None unless it was made for this user, and is still good."""
    key, _, signed = session_id.partition(".")
    match signer.verify(_purpose(key, user_id), signed):
        case [1, version, capabilities, info, owner, replica, expires_at] if expires_at > time.time():
            return Handshake(Client(version, capabilities, info), owner, replica, expires_at)
    return None


def _purpose(key: str, user_id: str | None) -> bytes:
    return dump(["session", key, user_id])


def _ever_shorter(client: Client) -> Iterator[list[Any]]:
    yield [client.capabilities, client.info]
    info = client.info if isinstance(client.info, dict) else {}
    info = {name: str(info[name])[:40] for name in ("name", "version") if name in info}
    yield [client.capabilities, info]
    yield [_names_in(client.capabilities, 2), info]
    parts = {"elicitation": ("form", "url"), "sampling": ("tools", "context"), "roots": ()}
    declared = {kind: each for kind in parts if isinstance(each := client.capabilities.get(kind), dict)}
    needed: Any = {kind: {part: {} for part in parts[kind] if part in each} for kind, each in declared.items()}
    yield [needed, info]
    yield [needed, None]


def _names_in(value: Any, depth: int) -> Any:
    if not isinstance(value, dict):
        return value if isinstance(value, bool) else {}
    return {name: _names_in(each, depth - 1) for name, each in value.items()} if depth else {}
