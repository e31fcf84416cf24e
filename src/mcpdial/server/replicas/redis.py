"""The store on Redis or Valkey."""

import asyncio
import math
import random
import secrets
import weakref
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import cached_property
from time import monotonic
from typing import Any
from urllib.parse import quote, urlsplit

import redis as blocking
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.client import PubSub
from redis.asyncio.connection import SSLConnection, parse_url
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError
from redis.retry import Retry as BlockingRetry

from ..._logs import logger
from ..._runtime.backoff import Backoff
from ..._runtime.cancellation import cancel_all
from ...errors import ConfigError
from ..errors import UnavailableError
from ..limits import Limits
from .store import Fields, Store, Subscriber

MAX_CONNECTIONS = 32
# Redis cuts off a subscriber that has much to read, so a larger message is stored, and only its key is published.
MAX_PUBLISHED, STORED_FOR = 256 << 10, 60
TICK = 5.0
_UNAVAILABLE = "The server's store is unavailable."
BACKOFF = Backoff(0.05, 1)
_FAILURES = (RedisError, OSError, TimeoutError)


class _Pool(BlockingConnectionPool):
    """Its connections share a TLS context. Each would load the system's certificates again, which blocks the loop."""

    _tls: Any = None

    def make_connection(self) -> Any:
        connection = super().make_connection()  # type: ignore[no-untyped-call]
        if isinstance(connection, SSLConnection):
            connection.ssl_context = self._tls = self._tls or connection.ssl_context
        return connection


class RedisAddress:
    """A store's URL, checked. Its `prefix` parameter takes the place of the server's name in keys."""

    def __init__(self, url: str, name: str) -> None:
        try:
            options: dict[str, Any] = dict(parse_url(url := url.strip()))
            # With a bare /, ? or #, the start of a password would be taken for the address, and be logged.
            if "@" in url and "@" not in urlsplit(url).netloc and "path" not in options:
                raise ValueError
            self.prefix = f"mcpdial:{quote(options.pop('prefix', name), safe='')}:"
            self.options = {"protocol": 2, **options, "decode_responses": False, "socket_timeout": None}
            self.pool().make_connection()
            self._blocking_class = blocking.connection.parse_url(url).get("connection_class", blocking.Connection)  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):  # their texts may quote the password
            text = "store must be a URL such as redis://:password@host:6379/0, rediss://host or unix:///path"
            raise ConfigError(f"{text}, with parameters that redis-py knows and an escaped password.") from None

    def pool(self) -> _Pool:
        """With no retries, since a command that is sent again could publish twice."""
        options: Any = {"max_connections": MAX_CONNECTIONS, "timeout": None, **self.options}
        return _Pool(**options | {"retry": Retry(NoBackoff(), 0)})

    def blocking_client(self, seconds: float) -> blocking.Redis:
        options = self.options | {"connection_class": self._blocking_class, "retry": BlockingRetry(NoBackoff(), 0)}
        options |= dict.fromkeys(["timeout", "socket_timeout", "socket_connect_timeout"], seconds)
        return blocking.Redis.from_pool(blocking.BlockingConnectionPool(**options))  # type: ignore[no-untyped-call]


class RedisStore(Store):
    """It is up as long as its subscription is. While it is down, every call fails at once."""

    is_shared, is_up = True, False

    def __init__(self, address: RedisAddress, limits: Limits) -> None:
        self._address, self.prefix, self.pool = address, address.prefix, address.pool()
        # Channels are common to all of a Redis's databases.
        self._channels = f"{address.prefix}{address.options.get('db', 0)}:"
        self._redis = Redis(connection_pool=self.pool)
        self._seconds = min(limits.store_time, 1e9)
        self._reader: asyncio.Task[None] | None = None
        self._logged_at = -math.inf

    @asynccontextmanager
    async def commands(self) -> AsyncIterator[Any]:
        try:
            if not self.is_up:
                raise UnavailableError(_UNAVAILABLE)
            async with asyncio.timeout(self._seconds):
                yield self._redis
        except _FAILURES as error:
            raise self._failed(error) from None

    def _failed(self, error: Exception) -> UnavailableError:
        if monotonic() > self._logged_at + TICK:
            self._logged_at = monotonic()
            logger.warning("A command to the store has failed: %s", _cause(error))
        return UnavailableError(_UNAVAILABLE)

    async def _get(self, key: str) -> dict[str, bytes]:
        async with self.commands() as redis:
            return {name.decode(): value for name, value in (await redis.hgetall(self.prefix + key)).items()}

    async def _put(self, key: str, fields: Fields, seconds: float, *, replaces: bool) -> None:
        key = self.prefix + key
        async with self.commands() as redis, redis.pipeline() as transaction:
            for name, value in fields.items():
                if value is None:
                    transaction.hdel(key, name)
                else:
                    (transaction.hset if replaces else transaction.hsetnx)(key, name, value)
            await transaction.pexpire(key, math.ceil(min(seconds, 1e9) * 1000)).execute()

    async def publish(self, channel: str, message: bytes) -> int:
        async with self.commands() as redis:
            if len(message) > MAX_PUBLISHED:
                await redis.set(key := f"{self.prefix}message:{secrets.token_hex(16)}", message, ex=STORED_FOR)
                message = b"@" + key.encode()
            return int(await redis.publish(self._channels + channel, message))

    @cached_property
    def _blocking(self) -> Any:
        client = self._address.blocking_client(self._seconds)
        weakref.finalize(self, client.close)  # also at the exit
        return client

    def publish_blocking(self, channel: str, message: bytes) -> int:
        try:
            return int(self._blocking.publish(self._channels + channel, message))
        except _FAILURES as error:
            raise self._failed(error) from None

    async def subscribe(self, channels: Sequence[str], subscriber: Subscriber) -> None:
        tried = asyncio.Event()
        work = self._stay_subscribed([self._channels + each for each in channels], subscriber, tried)
        self._reader = asyncio.Task(work, context=Context())
        self._reader.add_done_callback(lambda _: tried.set())
        await tried.wait()

    async def _stay_subscribed(self, channels: list[str], subscriber: Subscriber, tried: asyncio.Event) -> None:
        failures = 0
        while True:
            subscription: Any = self._redis.pubsub()
            try:
                async with asyncio.timeout(self._seconds):
                    await subscription.subscribe(*channels)
                    for _ in channels:
                        await subscription.get_message(timeout=None)
                    await self._check_writing()
                if failures:
                    logger.warning("The store is back")
                self.is_up, failures = True, 0
                await subscriber.on_connected(is_again=tried.is_set())
                tried.set()
                await self._read(subscription, subscriber)
            except Exception as error:
                if not failures:
                    logger.warning("The store is down, and will be tried again: %s", _cause(error))
                failures += 1
            finally:
                self.is_up = False
                subscriber.on_loss()
                tried.set()
                await self._disconnect(subscription)
            await asyncio.sleep(BACKOFF.delay(failures) * random.uniform(0.5, 1))

    async def _check_writing(self) -> None:
        """Redis takes subscriptions while it is loading, and after a failover has made it a replica."""
        await self._redis.pexpire(self.prefix, 1)  # there is no such key

    async def _read(self, subscription: PubSub, subscriber: Subscriber) -> None:
        """Until the connection fails, or does not answer a ping."""
        is_pinged, tick_at = False, monotonic() + TICK
        while True:
            if (event := await subscription.get_message(timeout=self._seconds)) is None:
                if is_pinged:
                    raise TimeoutError
                async with asyncio.timeout(self._seconds):
                    await subscription.ping()
            elif event["type"] == "subscribe":  # redis-py has connected again by itself
                raise ConnectionResetError("the subscription was interrupted")
            elif event["type"] == "message":
                if (message := event["data"]).startswith(b"@"):
                    async with self.commands() as redis:
                        message = await redis.get(message[1:]) or b""  # which counts as missed
                subscriber.on_message(message)
            is_pinged = event is None
            if monotonic() > tick_at:
                with suppress(TimeoutError):  # the pool is busy, or the ping will tell
                    async with asyncio.timeout(self._seconds):
                        await self._check_writing()
                await subscriber.on_tick()
                tick_at = monotonic() + TICK

    async def _disconnect(self, subscription: Any) -> None:
        with suppress(*_FAILURES):
            async with asyncio.timeout(self._seconds):
                await subscription.aclose()
                await self.pool.disconnect()

    async def close(self) -> None:
        await cancel_all([self._reader], self._seconds + 1)


def _cause(error: Exception) -> str:
    """redis-py quotes a transaction's command, with what was to be stored, and Redis one that it does not know."""
    text = str(error).rpartition("caused error: ")[2].partition(", with args")[0][:300]
    return f"{type(error).__name__}: {text or 'no answer in time'}"
