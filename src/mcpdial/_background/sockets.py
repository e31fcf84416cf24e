"""The socket between commands and the process, and how each end proves itself.

It is a Unix socket in the user's private folder. Windows, and a folder whose path is too long for one, get a port on
loopback, which anyone can open and which anyone may take once the process has died. So the command sends one value that
is derived from the key, and the process answers with another. Newline-delimited JSON follows.
"""

import asyncio
import hmac
import os
import socket
import sys
from pathlib import Path
from typing import Literal, TypeAlias

from .records import digest, remove

Purpose: TypeAlias = Literal["use", "stop"]
PURPOSES: tuple[Purpose, ...] = "use", "stop"
GREETING_TIME = 20
MAX_SOCKET_PATH = 103  # on macOS; Linux has 107
_LOOPBACK = "127.0.0.1"


def listen(path: Path) -> tuple[socket.socket, str | int]:
    if sys.platform == "win32" or len(os.fsencode(path)) > MAX_SOCKET_PATH:
        listener = socket.create_server((_LOOPBACK, 0))
        address = listener.getsockname()[1]
    else:
        remove(path)
        listener = socket.create_server(address := str(path), family=socket.AF_UNIX)
        path.chmod(0o600)
    listener.setblocking(False)
    return listener, address


async def connect(address: str | int, key: bytes, purpose: Purpose) -> socket.socket:
    """Raises OSError, or its TimeoutError, unless the process that has the key is there."""
    loop = asyncio.get_running_loop()
    if sys.platform == "win32" or isinstance(address, int):
        own = socket.socket()
    else:
        own = socket.socket(socket.AF_UNIX)
    try:
        own.setblocking(False)
        async with asyncio.timeout(GREETING_TIME):
            await loop.sock_connect(own, (_LOOPBACK, address) if isinstance(address, int) else address)
            await loop.sock_sendall(own, _proof(key, purpose))
            if not hmac.compare_digest(await _read_proof(own), _proof(key, "welcome")):
                raise ConnectionRefusedError("it does not know the key")
    except BaseException:
        own.close()
        raise
    return own


async def admit(client: socket.socket, key: bytes) -> Purpose | None:
    """What the client has come for. None if it does not know the key, and then it is told nothing."""
    try:
        async with asyncio.timeout(GREETING_TIME):
            said = await _read_proof(client)
            for purpose in PURPOSES:
                if hmac.compare_digest(said, _proof(key, purpose)):
                    await asyncio.get_running_loop().sock_sendall(client, _proof(key, "welcome"))
                    return purpose
    except OSError:
        pass
    return None


def _proof(key: bytes, word: str) -> bytes:
    return digest(key, word).encode()


async def _read_proof(peer: socket.socket) -> bytes:
    said, size = b"", len(_proof(b"", ""))
    while len(said) < size and (more := await asyncio.get_running_loop().sock_recv(peer, size - len(said))):
        said += more
    return said
