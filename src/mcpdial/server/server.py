"""`Server`: the decorators, the settings, and the ways to run it."""

import importlib.util
import inspect
import os
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar, overload
from urllib.parse import urlsplit

from .._wire import methods
from .._wire import versions as known_versions
from .._wire.codec import Json, plain
from ..errors import ConfigError
from ..transports.custom import Transport, TransportFactory
from . import stdio
from .auth.verifier import Verifier, VerifyFunction
from .engine import ServerSettings
from .errors import OnCrash
from .functions.completions import Completer, CompletingFunction
from .functions.entries import Entry, PromptEntry, ResourceEntry, ToolEntry
from .functions.function import Function
from .functions.registry import Registry
from .hosting import Host
from .limits import Limits
from .local import InProcess
from .replicas.store import Memory, MemoryStore, Store
from .request import Middleware
from .services import Offerings
from .signing import Signer

F = TypeVar("F", bound=Callable[..., Any])
CacheScope = Literal["private", "public"]


class Server(TransportFactory):
    """An MCP server for both eras. It is an ASGI application and a client's target. See docs/server/."""

    def __init__(
        self,
        name: str,
        version: str = "0",
        *,
        instructions: str | None = None,
        info: Mapping[str, Any] | None = None,
        url: str | None = None,
        origins: Iterable[str] = (),
        auth: Verifier | VerifyFunction | None = None,
        rate_limit: str | None = None,
        store: str | None = None,
        secret: str | bytes | None = None,
        lifespan: Callable[..., Any] | None = None,
        middleware: Iterable[Middleware] = (),
        limits: Limits | None = None,
        versions: Iterable[str] = known_versions.SUPPORTED,
        declares: Iterable[str] = (),
        page_size: int = 1000,
        ttl_ms: int = 0,
        cache_scope: CacheScope = "private",
        replay: bool = False,
        objects_only: bool = False,
        on_crash: OnCrash | None = None,
        on_message: Callable[[Any], object] | None = None,
        log_arguments: bool = False,
    ) -> None:
        spoken = sorted(set(_listed(versions)), reverse=True)
        if not (isinstance(name, str) and isinstance(version, str)):
            raise ConfigError("A server's name and version must be text.")
        if not spoken or not set(spoken) <= set(known_versions.SUPPORTED):
            raise ConfigError(f"versions must be some of {', '.join(known_versions.SUPPORTED)}.")
        if url is not None and not _is_web_address(url := str(url).strip()):
            raise ConfigError("url must be the server's public address, such as 'https://example.com/mcp'.")
        for origin in (origins := [str(each).strip().rstrip("/") for each in _listed(origins)]):
            if not re.fullmatch(r"[\w+.-]+://[^/?#*@\s]+", origin):
                raise ConfigError(f"{origin!r} is not an origin, such as 'https://app.example'. List each in full.")
        if not (isinstance(page_size, int) and page_size > 0):
            raise ConfigError(f"page_size must be a positive whole number, not {page_size!r}.")
        for option, hook in (("on_crash", on_crash), ("on_message", on_message)):
            if inspect.iscoroutinefunction(hook):
                raise ConfigError(f"{option} must be a plain function, and not an async one.")
        if rate_limit is not None:
            from .rates import parse_rates

            parse_rates(rate_limit)
        self.name, limits = name, limits or Limits()
        self._skills: dict[tuple[Path, str], Mapping[str, Entry]] = {}
        self._middleware = list(middleware)
        self._lifespan = lifespan and self._as_lifespan(lifespan)
        self._replay, self._objects_only, self._auth = replay, objects_only, auth
        settings = ServerSettings(
            info={"name": name, "version": version} | plain(dict(info or {})),
            instructions=instructions,
            versions=spoken,
            url=url,
            origins=origins,
            middleware=self._middleware,
            cache_hints=_cache_hints(ttl_ms, cache_scope),
            limits=limits,
            signer=Signer(secret),
            auth=None if auth is None else (auth if isinstance(auth, Verifier) else Verifier(auth)).for_server(url),
            rate_limit=rate_limit,
            open_store=_store_at(store, name, limits),
            is_shared=store is not None,
            log_arguments=log_arguments,
            on_crash=on_crash,
            on_message=on_message,
        )
        self._registry = Registry(self._lifespan, self._middleware, _listed(declares), page_size, self._announce)
        self._host = Host(settings, self._offerings())

    def _offerings(self) -> Offerings:
        return self._registry

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def _as_lifespan(self, given: Callable[..., Any]) -> Callable[[], AbstractAsyncContextManager[Any]]:
        """It may take the server, and need not be decorated."""
        manager = asynccontextmanager(given) if inspect.isasyncgenfunction(given) else given
        takes_server = any(each.default is each.empty for each in inspect.signature(given).parameters.values())
        return partial(manager, self) if takes_server else manager

    def _announce(self, method: str, params: Json, *, is_explicit: bool) -> None:
        self._host.announce(method, params, is_explicit=is_explicit)

    # What it offers.

    @overload
    def tool(self, function: F, /, *, name: str | None = None, **options: Any) -> F: ...
    @overload
    def tool(self, /, *, name: str | None = None, **options: Any) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Offer a function as a tool.

        The options are `scopes`, `visible`, `task`, `timeout`, `replay` and `run_on`. Others go into the definition
        under their wire names, such as `title`, `annotations` or `inputSchema`.
        """
        if function is None:
            return partial(self.tool, name=name, **options)
        runner = self._function(function, options, options.pop("task", False))
        self._registry.add(ToolEntry(runner, name, options, objects_only=self._objects_only))
        return function

    @overload
    def prompt(self, function: F, /, *, name: str | None = None, **options: Any) -> F: ...
    @overload
    def prompt(self, /, *, name: str | None = None, **options: Any) -> Callable[[F], F]: ...
    def prompt(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Offer a function as a prompt. As `tool`, and `complete` has a function or a list for any argument."""
        if function is None:
            return partial(self.prompt, name=name, **options)
        completers = self._completers(options)
        self._registry.add(PromptEntry(self._function(function, options), name, options, completers))
        return function

    def resource(
        self,
        uri: str,
        *,
        name: str | None = None,
        ttl_ms: int | None = None,
        cache_scope: CacheScope | None = None,
        **options: Any,
    ) -> Callable[[F], F]:
        """Offer a function as a resource, or as a template if the URI has `{variables}`. Options are as a prompt's."""
        if not isinstance(uri, str):
            raise ConfigError("A resource needs its URI: @server.resource('scheme://path').")

        def register(function: F) -> F:
            members, hints = dict(options), _cache_hints(ttl_ms, cache_scope)
            completers = self._completers(members)
            self._registry.add(ResourceEntry(self._function(function, members), uri, name, members, completers, hints))
            return function

        return register

    def skills(
        self,
        folder: str | os.PathLike[str],
        prefix: str = "",
        *,
        ttl_ms: int | None = None,
        cache_scope: CacheScope | None = None,
        **options: Any,
    ) -> None:
        """Offer the skill in a folder, or all of those under it, at `skill://prefix/name/`. Call it again to reload.

        The options are `scopes` and `visible`.
        """
        from .functions.skills import read_skills

        path, hints = Path(folder).expanduser().absolute(), _cache_hints(ttl_ms, cache_scope)
        found = read_skills(path, prefix, options, hints)
        if not (found or (path, prefix) in self._skills):
            raise ConfigError(f"There is no SKILL.md in or under {path}.")
        self._registry.replace(self._skills.get((path, prefix), {}), found)
        self._skills[path, prefix] = found

    def _function(self, function: Any, options: Json, task: Any = False) -> Function:
        """Takes its own options out."""
        if not callable(function):
            raise ConfigError(f"{function!r} is not a function. To give a name, write name={function!r}.")
        if "task" in options:
            raise ConfigError("Only a tool can run as a task.")
        replay, run_on = options.pop("replay", self._replay), options.pop("run_on", "pool")
        timeout = options.pop("timeout", None)
        return Function(function, self._lifespan, timeout=timeout, replay=replay, run_on=run_on, task=task)

    def _completers(self, options: Json) -> dict[str, Any]:
        given: Mapping[str, Completer] = options.pop("complete", None) or {}
        functions = {key: CompletingFunction(each, self._lifespan) for key, each in given.items() if callable(each)}
        return {**given, **functions}

    def remove(self, what: str | Callable[..., Any]) -> None:
        """Take a tool, a prompt or a resource away, by its function, its name or its URI."""
        self._registry.remove(what)

    def include(self, other: "Server", prefix: str = "") -> None:
        """Offer all that another server does, now and later. Its tools and prompts are called `prefix_name`."""
        if type(other)._offerings is not Server._offerings:
            raise ConfigError("A gateway's upstreams cannot be included. Let the gateway include this server instead.")
        if other._auth not in (None, self._auth):
            text = f"{other.name} has an auth of its own, which would not be checked in {self.name}."
            raise ConfigError(f"{text} Give both the same, or only the outer server one.")
        self._registry.include(other._registry, prefix)

    def middleware(self, function: F) -> F:
        """Add middleware inside the earlier ones: `async def function(request, call_next)`."""
        self._middleware.append(function)
        return function

    def changed(self, kind: str) -> None:
        """Tell subscribers that the list of "tools", "resources" or "prompts" has changed. From any thread."""
        if (change := f"notifications/{kind}/list_changed") not in methods.LIST_CHANGES:
            raise ConfigError(f"{kind!r} is not 'tools', 'resources' or 'prompts'.")
        self._registry.announce(change, {})

    def updated(self, uri: str) -> None:
        """Tell subscribers that a resource has changed. From any thread."""
        self._registry.announce(methods.RESOURCE_UPDATED.name, {"uri": str(uri)})

    # Ways to run it.

    def run(self, *, port: int | None = None, host: str = "127.0.0.1") -> None:
        """Serve on stdio until it ends, or with a `port` over HTTP, until SIGTERM or Ctrl-C."""
        if port is None:
            source, sink = stdio.private_stdio()
            self._host.run(lambda engine, stop: stdio.serve(engine, source, sink, stop), starts=False)
            return
        from .http import runner

        with runner.listen(host, port) as listener:
            print(f"{self.name} is at {runner.url_of(listener)}", file=sys.stderr, flush=True)
            self._host.run(partial(runner.serve, self, listener))

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        await self._host.serve_asgi(scope, receive, send)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """For the lifespan of an application that mounts it, so that the server's own starts and ends with that."""
        async with self._host.running():
            yield

    def transport(self) -> Transport:
        return InProcess(self._host.running)


def _store_at(url: str | None, name: str, limits: Limits) -> Callable[[], Store]:
    if url is None:
        return partial(MemoryStore, Memory())
    if importlib.util.find_spec("redis") is None:
        raise ConfigError("store needs redis-py. Install the redis extra: mcpdial[redis].")
    from .replicas.redis import RedisAddress, RedisStore

    return partial(RedisStore, RedisAddress(str(url), name), limits)


def _is_web_address(url: str) -> bool:
    with suppress(ValueError):
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
        )
    return False


def _listed(given: Iterable[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _cache_hints(ttl_ms: int | None, cache_scope: str | None) -> Json:
    if not (ttl_ms is None or (type(ttl_ms) is int and ttl_ms >= 0)) or cache_scope not in (None, "private", "public"):
        raise ConfigError("ttl_ms must be a whole number from 0 up, and cache_scope 'private' or 'public'.")
    return {key: value for key, value in {"ttlMs": ttl_ms, "cacheScope": cache_scope}.items() if value is not None}
