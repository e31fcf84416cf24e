"""One account's logins to one server, in a store: their format, and the locks that guard them.

The store's key is made of what is known before the first request, so that a stored token goes out with it.
Under that key there is a login for each issuer and resource, the latest first.
"""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace
from yarl import URL

from .._logs import logger
from .._runtime.cancellation import uninterrupted
from ..transports.auth import AuthContext
from .context import auth_error, call_user
from .records import Login, Registration
from .stores import Store

FORMAT = 1
MAX_LOGINS = 8
LOCK_TIMEOUT, LOCK_WARNING = 120.0, 5.0


class _Versioned(msgspec.Struct):
    """What a stored text has in every format."""

    version: int


class _StoredLogins(_Versioned):
    """A stored text in the present format."""

    logins: list[Login]


class LoginRepository:
    """Reads, writes and locks one account's logins to one server."""

    def __init__(self, context: AuthContext, store: Store, url: str, client_id: str | None, account: str) -> None:
        self._context = context
        self._store = store
        server = URL(url)
        identity = [str(server.origin()), server.raw_path.rstrip("/"), server.raw_query_string, client_id, account]
        self._key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
        self._location = store.describe(self._key)
        self._seen: str | None = None
        """What the store had when it was last read."""
        self._unsaved: str | None = None
        """What it should have instead, after a failed save. The refresh token in the store is spent."""

    async def _call_store(self, verb: str, method: Callable[..., Any], *args: str) -> Any:
        return await call_user(self._context, f"{verb} the login in {self._location}", method, *args)

    async def load(self) -> list[Login]:
        text = await self._call_store("reading", self._store.load, self._key)
        if text != self._seen:
            self._seen, self._unsaved = text, None
        return self._decode()

    def _decode(self) -> list[Login]:
        text = self._unsaved or self._seen
        if text is None:
            return []
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).version) == FORMAT:
                return msgspec.json.decode(text, type=_StoredLogins).logins
            problem = f"has format {version}, and this mcpdial reads format {FORMAT}. Upgrade mcpdial"
        except (msgspec.DecodeError, TypeError, UnicodeError, RecursionError) as error:
            problem = f"is damaged ({error}). Repair it"
        raise auth_error(self._context, f"the login in {self._location} {problem}, or remove it and log in again.")

    async def find(self, like: Login) -> Login | None:
        return next((each for each in await self.load() if each.identity == like.identity), None)

    async def save(self, login: Login) -> None:
        """The caller holds the lock, and has loaded under it."""
        logins = [login, *(each for each in self._decode() if each.identity != login.identity)][:MAX_LOGINS]
        for secret in (secret for each in logins for secret in each.secrets):
            self._context.secrets.add(secret)
        self._unsaved = msgspec.json.format(msgspec.json.encode(_StoredLogins(FORMAT, logins))).decode()
        await self._write()

    async def _write(self) -> None:
        await self.load()  # what has been damaged or replaced since is not overwritten
        if self._unsaved is not None:
            await self._call_store("saving", self._store.save, self._key, self._unsaved)
            self._seen, self._unsaved = self._unsaved, None

    async def flush(self) -> None:
        """Try a failed save once more."""
        if self._unsaved is not None:
            async with self.locked(seconds=LOCK_WARNING):
                await self._write()

    async def take_client(self, like: Login) -> Registration | None:
        """The client that the last login registered. It is given out once: only a new login stores it again."""
        async with self.locked():
            stored = await self.find(like)
            if not (stored and stored.client and stored.client.registered_as):
                return None
            await uninterrupted(self.save(replace(stored, client=replace(stored.client, registered_as=None))))
            return stored.client

    async def forget(self) -> list[Login]:
        """Gives the logins that there were."""
        if not await self.load():
            return []
        async with self.locked():
            logins = await self.load()  # a refresh may have ended during the wait for the lock
            await self._call_store("deleting", self._store.delete, self._key)
        return logins

    @asynccontextmanager
    async def locked(self, purpose: str = "tokens", seconds: float | None = None) -> AsyncIterator[None]:
        """Excludes every other task, thread and process that uses the store."""
        name, is_held = f"{self._key}-{purpose}", False
        seconds = seconds or LOCK_TIMEOUT
        started, has_warned = monotonic(), False

        async def take() -> None:
            nonlocal is_held
            is_held = await self._call_store("locking", self._store.try_lock, name)

        try:
            await uninterrupted(take())
            while not is_held:
                if (waited := monotonic() - started) >= seconds:
                    text = f"another client has kept the login in {self._location} locked for {seconds:g} s."
                    raise auth_error(self._context, f"{text} Let it finish, or end it.")
                if waited > LOCK_WARNING and not has_warned:
                    has_warned = True
                    logger.warning("%s: waiting for another client to finish with the login.", self._context.name)
                await asyncio.sleep(min(0.01 + waited / 10, 0.25))
                await uninterrupted(take())
            yield
        finally:
            if is_held:
                await uninterrupted(self._call_store("unlocking", self._store.unlock, name))
