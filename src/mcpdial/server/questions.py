"""A call that waits for its caller's answers, in either era.

A legacy client is sent a request. On the stateless wire the round ends with `input_required`, and the call is either
suspended until the next round, or run again with the answers so far. A task shows its questions to whoever reads it.
"""

import asyncio
import hashlib
import json
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from .._wire import methods, names
from .._wire.codec import Json, plain
from ..errors import ConfigError
from .errors import RpcError, ToolFailure
from .quota import Quota
from .request import NoOutput, Request
from .timeouts import Timeout

# A task's progress is gathered for this long, since each piece of news is a write to the store.
REPORT_DELAY = 0.1


class _Question(NamedTuple):
    """One that has no answer yet."""

    wire: Json
    digest: str
    answer: asyncio.Future[Json]


def count_wait(quota: Quota, caller: Hashable) -> None:
    if not quota.has_room(caller):
        raise RpcError(names.INTERNAL_ERROR, "Too many calls are waiting for answers, so this one was stopped.")
    quota.add(caller, 1)


class Call(Struct, eq=False):
    """One run of a function. `request` is that of the latest round."""

    request: Request
    _threads: Quota | None
    is_cancelled: bool = False
    has_begun: bool = False
    has_ended: bool = False
    holds_thread: bool = False
    time_limit: Timeout | None = None
    has_own_timeout: bool = False
    open: dict[str, _Question] = {}
    """By the key that the client is to answer under."""
    known: Json = {}
    """By the digest of its question, each answer from the rounds of earlier runs."""
    ahead: Json = {}
    """By key, what the client has sent with no question asked."""
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    status: str | None = None
    progress: Json | None = None
    """A task's latest progress: as text, and as the parameters of a notification."""
    is_task: bool = False
    adoption: asyncio.Event | None = None
    """The function waits for this once it wants to go on as a task."""
    _waits: list[asyncio.Task[Any]] = []
    _asked: dict[str, int] = {}
    _keys: set[str] = set()
    _pauses: int = 0
    _is_reporting: bool = False
    _release_thread: Callable[[], None] | None = None

    __repr__ = object.__repr__

    def end(self, *, is_cancelled: bool) -> None:
        self.is_cancelled |= is_cancelled
        self.has_ended, self.time_limit = True, None
        for task in set(self._waits):
            task.cancel()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """The block is cancelled if the call ends, so that no thread or task that it started waits on for ever."""
        if self.is_cancelled or self.has_ended or (task := asyncio.current_task()) is None:
            raise asyncio.CancelledError
        self._waits.append(task)
        try:
            yield
        finally:
            self._waits.remove(task)

    async def become_task(self) -> None:
        """Does nothing if the client does not take one."""
        if self.request.may_be_task:
            self.adoption = self.adoption or asyncio.Event()
            self.has_news.set()
            with self.waiting():
                await self.adoption.wait()

    def go_on_as_task(self) -> None:
        self.request = replace(self.request, output=NoOutput(), ask_client=None, task=None, on_end=None, announce=None)
        self.is_task, self.request.job = True, None
        if self.time_limit is not None and not self.has_own_timeout:  # `task_time` takes the place of `call_time`
            self.time_limit.pause(+1)
        self.adoption = self.adoption or asyncio.Event()
        self.adoption.set()

    def follow(self, earlier: "Call") -> None:
        """Before it starts, take that one's place in its task, since middleware has called again."""
        self.open, self.has_news, self._keys = earlier.open, earlier.has_news, earlier._keys
        self.go_on_as_task()

    def report(self, status: str, progress: Json | None = None) -> None:
        self.status, self.progress = status, progress or self.progress
        if not self._is_reporting:
            self._is_reporting = True
            asyncio.get_running_loop().call_later(REPORT_DELAY, self._on_reported)

    def _on_reported(self) -> None:
        self._is_reporting = False
        self.has_news.set()

    def give_answers(self, answers: Json, failures: dict[str, str] | None = None) -> None:
        """What answers no open question is ignored."""
        given = {key: each for key, each in answers.items() if isinstance(each, dict)}
        for key in [*given, *(failures or ())]:
            if (question := self.open.pop(key, None)) is not None and not question.answer.done():
                if failures and key in failures:
                    question.answer.set_exception(ToolFailure(failures[key]))
                else:
                    question.answer.set_result(given[key])

    async def ask(self, method: str, params: Json, key: str | None = None) -> Json:
        """The client's result. Raises RpcError if the client has not declared what it takes."""
        if self.request.method not in methods.RESUMABLE:
            raise ConfigError("Only a tool, a prompt or a resource can ask a question.")
        check_capability(self.request, method, params)
        with self.waiting(), self._paused():
            if (ask_client := self.request.ask_client) is not None:
                return await ask_client(method, params)
            return await self._ask_in_round({"method": method, "params": params}, key)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """The function's time does not run while a person thinks."""
        threads, caller = self._threads if self.holds_thread else None, self.request.caller
        if threads is not None and not self._pauses:
            count_wait(threads, caller)
            self._release_thread = partial(threads.add, caller, -1)
        self._count_pause(+1)
        try:
            yield
        finally:
            self._count_pause(-1)
            if not self._pauses and self._release_thread is not None:
                self._release_thread()
                self._release_thread = None

    def _count_pause(self, change: int) -> None:
        self._pauses += change
        if self.time_limit is not None:
            self.time_limit.pause(change)

    async def _ask_in_round(self, wire: Json, given_key: str | None) -> Json:
        text = digest_of(wire)
        self._asked[text] = self._asked.get(text, 0) + 1
        digest, key = f"{text}-{self._asked[text]}", self._new_key(given_key)
        if key == given_key and isinstance(answer := self.ahead.get(key), dict):
            self.known[digest] = answer
        if digest in self.known:
            return plain(self.known[digest])  # type: ignore[no-any-return]
        question = self.open[key] = _Question(wire, digest, asyncio.get_running_loop().create_future())
        self.has_news.set()
        try:
            return await question.answer
        finally:
            self.open.pop(key, None)
            self.has_news.set()

    def _new_key(self, wanted: str | None) -> str:
        """No two questions of a run share a key, so a late or repeated answer cannot reach another one."""
        key = wanted
        while key is None or key in self._keys:
            key = f"{key or 'input'}-{len(self._keys) + 1}"
        self._keys.add(key)
        return key


def check_capability(request: Request, method: str, params: Json) -> None:
    kind = str(methods.INPUTS[method].capability)
    declared = request.client.capabilities.get(kind)
    part = params.get("mode", "form") if kind == "elicitation" else "tools" if params.get("tools") else None
    # Declaring elicitation with no mode means forms.
    if isinstance(declared, dict) and (part is None or part in declared or (part == "form" and "url" not in declared)):
        return
    is_partial = part and (part != "form" or declared)
    text = f"This needs the client's {f'{kind}.{part}' if is_partial else kind} capability"
    needed: Json = {kind: {part: {}} if is_partial else {}}
    raise RpcError(names.MISSING_CLIENT_CAPABILITY, text, {"requiredCapabilities": needed})


def digest_of(value: Any) -> str:
    try:
        text = msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:  # half a character
        text = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(text).hexdigest()[:32]
