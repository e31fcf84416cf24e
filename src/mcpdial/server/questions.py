"""A call that waits for its caller's answers, in either era.

A legacy client is sent a request. On the stateless wire the round ends with `input_required`, and the call is either
suspended until the next round, or run again with the answers so far.
"""

import asyncio
import hashlib
import json
import secrets
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import msgspec

from .._runtime.cancellation import cancel_all
from .._wire import methods, names
from .._wire.codec import Json, plain
from ..errors import ConfigError
from .errors import RpcError, invalid_params
from .limits import Limits
from .request import Request
from .signing import Signer
from .timeouts import Timeout

# Questions that are asked together start a turn of the loop apart for each level of `gather` or `wait_for`.
QUIET_TURNS = 8


class _Question(NamedTuple):
    """One that has no answer yet."""

    wire: Json
    digest: str
    answer: asyncio.Future[Json]


class _Quota:
    """Counts the calls that wait for answers, in all and for each caller."""

    def __init__(self, total: int, per_caller: int) -> None:
        self._left, self._per_caller = total, per_caller
        self._by_caller: Counter[Hashable] = Counter()

    def take(self, caller: Hashable) -> None:
        if self._left < 1 or self._by_caller[caller] >= self._per_caller:
            raise RpcError(names.INTERNAL_ERROR, "Too many calls are waiting for answers, so this one was stopped.")
        self._left -= 1
        self._by_caller[caller] += 1

    def release(self, caller: Hashable) -> None:
        self._left += 1
        self._by_caller[caller] -= 1
        if not self._by_caller[caller]:
            del self._by_caller[caller]


class Call:
    """One run of a function. `request` is that of the latest round."""

    def __init__(self, request: Request, threads: _Quota | None) -> None:
        self.request = request
        self.is_cancelled = self.has_ended = self.holds_thread = False
        self.time_limit: Timeout | None = None
        self.open: dict[str, _Question] = {}
        """By the key that the client is to answer under."""
        self.known: Json = {}
        """By the digest of its question, each answer from the rounds of earlier runs."""
        self.ahead: Json = {}
        """By key, what the client has sent with no question asked."""
        self.has_news = asyncio.Event()
        self._threads = threads
        self._waits: list[asyncio.Task[Any]] = []
        self._asked: Counter[str] = Counter()
        self._keys: set[str] = set()
        self._pauses = 0
        self._release_thread: Callable[[], None] | None = None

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

    async def ask(self, method: str, params: Json, key: str | None = None) -> Json:
        """The client's result. Raises RpcError if the client has not declared what it takes."""
        if self.request.method not in methods.RESUMABLE:
            raise ConfigError("Only a tool, a prompt or a resource can ask a question.")
        _check_capability(self.request, method, params)
        with self.waiting(), self._paused():
            if (ask_client := self.request.ask_client) is not None:
                return await ask_client(method, params)
            return await self._ask_in_round({"method": method, "params": params}, key)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        """The function's time does not run while a person thinks."""
        threads, caller = self._threads if self.holds_thread else None, self.request.caller
        if threads is not None and not self._pauses:
            threads.take(caller)
            self._release_thread = partial(threads.release, caller)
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
        text = _digest(wire)
        self._asked[text] += 1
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

    def _new_key(self, wanted: str | None) -> str:
        """No two questions of a run share a key, so a late or repeated answer cannot reach another one."""
        key = wanted
        while key is None or key in self._keys:
            key = f"{key or 'input'}-{len(self._keys) + 1}"
        self._keys.add(key)
        return key


def _check_capability(request: Request, method: str, params: Json) -> None:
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


def _digest(value: Any) -> str:
    try:
        text = msgspec.json.encode(value, order="sorted")
    except UnicodeEncodeError:  # half a character
        text = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(text).hexdigest()[:32]


Work: TypeAlias = Callable[[Call], Coroutine[Any, Any, Json]]


class _Suspended(NamedTuple):
    """A call between two rounds."""

    call: Call
    task: asyncio.Task[Json]
    asked: list[str]
    """The keys that the client was given. The function may have asked more since."""
    caller: Hashable
    expiry: asyncio.TimerHandle


class Rounds:
    """Takes calls through their rounds of input, and holds those that are suspended."""

    def __init__(self, signer: Signer, limits: Limits) -> None:
        self._signer = signer
        self._limits = limits
        self._suspended: dict[str, _Suspended] = {}
        self._quota = _Quota(limits.suspended_calls, limits.suspended_calls_per_caller)
        # A plain function keeps its thread while it waits, and some must be left for those that ask nothing.
        self._threads = _Quota(max(1, limits.threads * 3 // 4), max(1, limits.threads_per_caller * 3 // 4))

    async def run(self, request: Request, work: Work, *, replay: bool) -> Json:
        """The call's result, or the one that asks for input."""
        answers, signed = request.params.get("inputResponses"), request.params.get("requestState")
        if request.ask_client is not None:
            if signed is not None:
                raise invalid_params("This version of the protocol has no requestState. Nothing was run.")
            return await work(Call(request, self._threads))
        if not isinstance(answers, dict | None):
            raise invalid_params("inputResponses must be an object")
        # The state is good only for the same user's very same call.
        purpose = _digest([request.user, request.method, _subject(request.params), replay]).encode()
        state = None if signed is None else self._verified(purpose, signed)
        if state is not None and not replay:
            call, task = self._resume(state["handle"], request, answers or {})
        else:
            call = Call(request, None if replay else self._threads)
            _give_answers(call, state, answers or {})
            task = asyncio.Task(work(call))
            task.add_done_callback(partial(_on_done, call))
        is_suspended = False
        try:
            await _until_done_or_asking(call, task)
            if task.done():
                return task.result()
            asked = dict(call.open)
            if replay:
                state = {"known": dict(call.known), "asked": {key: each.digest for key, each in asked.items()}}
            else:
                state, is_suspended = {"handle": self._suspend(call, task)}, True
        finally:
            if not (is_suspended or task.done()):
                call.is_cancelled = True
                await cancel_all([task])  # its clean-up comes before the next run, and before the lifespan's end
        state["expires"] = time.time() + min(self._limits.answer_time, 1e9)
        return {
            "resultType": "input_required",
            "inputRequests": {key: each.wire for key, each in asked.items()},
            "requestState": self._signer.sign(purpose, state),
        }

    def _verified(self, purpose: bytes, signed: Any) -> Json:
        state: Json | None = self._signer.verify(purpose, signed)
        if state is None:
            raise invalid_params(
                "The requestState is not for this call, or the server has restarted since it asked. Nothing was run."
            )
        if state["expires"] < time.time():
            raise invalid_params("The answer has come too late, and the call has ended. Nothing was run again.")
        return state

    def _suspend(self, call: Call, task: asyncio.Task[Json]) -> str:
        self._quota.take(caller := call.request.caller)
        handle = secrets.token_urlsafe(16)
        expiry = asyncio.get_running_loop().call_later(min(self._limits.answer_time, 1e9), self._expire, handle)
        self._suspended[handle] = _Suspended(call, task, list(call.open), caller, expiry)
        return handle

    def _resume(self, handle: str, request: Request, answers: Json) -> tuple[Call, asyncio.Task[Json]]:
        if handle not in self._suspended:
            raise invalid_params(
                "The call that asked is gone: it had its answer, or the server restarted. Nothing was run again."
            )
        call, task, asked, _, _ = self._take(handle)
        call.request = request
        for key in [key for key in asked if isinstance(answers.get(key), dict)]:  # the rest are asked again
            if (question := call.open.pop(key, None)) is not None and not question.answer.done():
                question.answer.set_result(answers[key])
        return call, task

    def _take(self, handle: str) -> _Suspended:
        suspended = self._suspended.pop(handle)
        suspended.expiry.cancel()
        self._quota.release(suspended.caller)
        return suspended

    def _expire(self, handle: str) -> None:
        self._give_up(handle).cancel()

    def _give_up(self, handle: str) -> asyncio.Task[Json]:
        suspended = self._take(handle)
        suspended.call.is_cancelled = True
        return suspended.task

    def give_up_all(self) -> list[asyncio.Task[Json]]:
        """The tasks of the suspended calls, for the caller to cancel."""
        return [self._give_up(handle) for handle in list(self._suspended)]


def _subject(params: Json) -> list[Any]:
    return [params.get("name"), params.get("uri"), params.get("arguments") or {}]


def _give_answers(call: Call, state: Json | None, answers: Json) -> None:
    if state is None:
        call.ahead = answers
    else:
        given = {digest: answers[key] for key, digest in state["asked"].items() if isinstance(answers.get(key), dict)}
        call.known = state["known"] | given


def _on_done(call: Call, task: asyncio.Task[Json]) -> None:
    call.has_news.set()
    if not task.cancelled():
        task.exception()  # seen, so that asyncio does not log it if no round comes for it


async def _until_done_or_asking(call: Call, task: asyncio.Task[Json]) -> None:
    while True:
        if not (task.done() or call.open):
            await call.has_news.wait()
        quiet = 0
        while quiet < QUIET_TURNS and not task.done():
            quiet = 0 if call.has_news.is_set() else quiet + 1
            call.has_news.clear()
            await asyncio.sleep(0)
        if task.done() or call.open:
            return
