"""A call that waits for its caller's answers, in either era.

A legacy client is sent a request. On the stateless wire the round ends with `input_required`, and the call is either
suspended until the next round, or run again with the answers so far.
"""

import asyncio
import hashlib
import secrets
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, NamedTuple, TypeAlias

import msgspec

from .._wire import methods, names
from .._wire.codec import Json, plain
from .errors import RpcError, invalid_params
from .limits import Limits
from .request import Request
from .signing import Signer


class _Question(NamedTuple):
    """One that has no answer yet."""

    wire: Json
    digest: str
    answer: asyncio.Future[Json]


class Call:
    """One run of a function. `request` is that of the latest round."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.is_cancelled = False
        self.time_limit: asyncio.Timeout | None = None
        self.open: dict[str, _Question] = {}
        """By the key that the client is to answer under."""
        self.known: Json = {}
        """By the digest of its question, each answer from the rounds of earlier runs."""
        self.ahead: Json = {}
        """By key, what the client has sent with no question asked."""
        self.waits: set[asyncio.Task[Any]] = set()
        """What a plain function is waiting for on the loop."""
        self.has_news = asyncio.Event()
        self._asked: Counter[str] = Counter()
        self._pauses = 0
        self._time_left: float | None = None

    def end(self, *, is_cancelled: bool) -> None:
        self.is_cancelled, self.time_limit = is_cancelled, None
        for task in self.waits:
            task.cancel()

    async def ask(self, method: str, params: Json, key: str | None = None) -> Json:
        """The client's result. Raises RpcError if the client has not declared what it takes."""
        _check_capability(self.request, method, params)
        self._pause_clock(+1)
        try:
            if (ask_client := self.request.ask_client) is not None:
                return await ask_client(method, params)
            return await self._ask_in_round({"method": method, "params": params}, key)
        finally:
            self._pause_clock(-1)

    def _pause_clock(self, change: int) -> None:
        """The function's time does not run while a person thinks."""
        limit, now = self.time_limit, asyncio.get_running_loop().time()
        self._pauses += change
        if limit is None or limit.expired():
            return
        if (when := limit.when()) is not None:
            self._time_left = when - now
        limit.reschedule(None if self._pauses or self._time_left is None else now + self._time_left)

    async def _ask_in_round(self, wire: Json, key: str | None) -> Json:
        text = _digest(wire)
        self._asked[text] += 1
        digest = f"{text}-{self._asked[text]}"
        if digest in self.known:
            return plain(self.known[digest])  # type: ignore[no-any-return]
        if key is not None and isinstance(answer := self.ahead.pop(key, None), dict):
            self.known[digest] = answer
            return plain(answer)  # type: ignore[no-any-return]
        if key is None or key in self.open:
            key = f"{key or 'input'}-{self._asked.total()}"
        question = self.open[key] = _Question(wire, digest, asyncio.get_running_loop().create_future())
        self.has_news.set()
        try:
            return await question.answer
        finally:
            if self.open.get(key) is question:
                del self.open[key]


def _check_capability(request: Request, method: str, params: Json) -> None:
    kind = str(methods.INPUTS[method].capability)
    declared = request.client.capabilities.get(kind)
    part = params.get("mode", "form") if kind == "elicitation" else "tools" if params.get("tools") else None
    # Declaring elicitation with no mode means forms.
    if isinstance(declared, dict) and (part is None or part in declared or (part == "form" and "url" not in declared)):
        return
    needed: Json = {kind: {part: {}} if part and (part != "form" or declared) else {}}
    raise RpcError(
        names.MISSING_CLIENT_CAPABILITY, f"This needs the {kind} capability", {"requiredCapabilities": needed}
    )


def _digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]


Work: TypeAlias = Callable[[Call], Coroutine[Any, Any, Json]]


class _Suspended(NamedTuple):
    """A call between two rounds."""

    call: Call
    task: asyncio.Task[Json]
    caller: Hashable
    expiry: asyncio.TimerHandle


class Rounds:
    """Takes calls through their rounds of input, and holds those that are suspended."""

    def __init__(self, signer: Signer, limits: Limits) -> None:
        self._signer = signer
        self._limits = limits
        self._suspended: dict[str, _Suspended] = {}
        self._by_caller: Counter[Hashable] = Counter()

    async def run(self, request: Request, work: Work, *, replay: bool) -> Json:
        """The call's result, or the one that asks for input."""
        if request.ask_client is not None:
            return await work(Call(request))
        # The state is good only for the same user's very same call.
        purpose = _digest([request.user, request.method, _subject(request.params)]).encode()
        answers, signed = request.params.get("inputResponses"), request.params.get("requestState")
        if not isinstance(answers, dict | None):
            raise invalid_params("inputResponses must be an object")
        state = None if signed is None else self._signer.verify(purpose, signed)
        if signed is not None and (state is None or ("handle" in state) == replay):
            raise invalid_params("The requestState is not one that this server gave for this call. Nothing was run.")
        if state is not None and state["expires"] < time.time():
            raise invalid_params("The answer has come too late, and the call has ended. Nothing was run again.")
        if state is not None and not replay:
            call, task = self._resume(state["handle"], request, answers or {})
        else:
            call = _start(request, state, answers or {})
            task = asyncio.Task(work(call))
            task.add_done_callback(lambda _: call.has_news.set())
        try:
            await _until_done_or_asking(call, task)
            if task.done():
                return task.result()
            state = self._replay(call, task) if replay else self._suspend(call, task)
        except BaseException:
            _cancel(task)
            raise
        state["expires"] = time.time() + min(self._limits.answer_time, 1e9)
        asked = {key: question.wire for key, question in call.open.items()}
        return {
            "resultType": "input_required",
            "inputRequests": asked,
            "requestState": self._signer.sign(purpose, state),
        }

    @staticmethod
    def _replay(call: Call, task: asyncio.Task[Json]) -> Json:
        _cancel(task)
        return {"known": call.known, "asked": {key: question.digest for key, question in call.open.items()}}

    def _suspend(self, call: Call, task: asyncio.Task[Json]) -> Json:
        limits, caller = self._limits, call.request.caller
        if (
            len(self._suspended) >= limits.suspended_calls
            or self._by_caller[caller] >= limits.suspended_calls_per_caller
        ):
            raise RpcError(names.INTERNAL_ERROR, "Too many calls are waiting for answers, so this one was stopped.")
        handle = secrets.token_urlsafe(16)
        expiry = asyncio.get_running_loop().call_later(min(limits.answer_time, 1e9), self._expire, handle)
        self._suspended[handle] = _Suspended(call, task, caller, expiry)
        self._by_caller[caller] += 1
        return {"handle": handle}

    def _resume(self, handle: str, request: Request, answers: Json) -> tuple[Call, asyncio.Task[Json]]:
        if handle not in self._suspended:
            raise invalid_params(
                "The call that asked is gone: it had its answer, or the server restarted. Nothing was run again."
            )
        call, task, _, _ = self._take(handle)
        call.request = request
        for key in [key for key in call.open if isinstance(answers.get(key), dict)]:  # the rest are asked again
            if not (answer := call.open.pop(key).answer).done():
                answer.set_result(answers[key])
        return call, task

    def _take(self, handle: str) -> _Suspended:
        suspended = self._suspended.pop(handle)
        suspended.expiry.cancel()
        self._by_caller[suspended.caller] -= 1
        if not self._by_caller[suspended.caller]:
            del self._by_caller[suspended.caller]
        return suspended

    def _expire(self, handle: str) -> asyncio.Task[Json]:
        _cancel(task := self._take(handle).task)
        return task

    def cancel_all(self) -> list[asyncio.Task[Json]]:
        return [self._expire(handle) for handle in list(self._suspended)]


def _subject(params: Json) -> list[Any]:
    return [params.get("name"), params.get("uri"), params.get("arguments") or {}]


def _start(request: Request, state: Json | None, answers: Json) -> Call:
    call = Call(request)
    if state is None:
        call.ahead = dict(answers)
    else:
        given = {digest: answers[key] for key, digest in state["asked"].items() if isinstance(answers.get(key), dict)}
        call.known = state["known"] | given
    return call


async def _until_done_or_asking(call: Call, task: asyncio.Task[Json]) -> None:
    while True:
        if not (task.done() or call.open):
            await call.has_news.wait()
        # Questions that are asked together start a turn of the loop apart for each level of `gather`.
        quiet = 0
        while quiet < 3 and not task.done():
            quiet = 0 if call.has_news.is_set() else quiet + 1
            call.has_news.clear()
            await asyncio.sleep(0)
        if task.done() or call.open:
            return


def _cancel(task: asyncio.Task[Json]) -> None:
    task.cancel()
    task.add_done_callback(lambda _: task.cancelled() or task.exception())  # seen, so that asyncio does not log it
