"""Takes a call through its rounds of input, on whichever replica holds it, until it ends or becomes a task."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from msgspec.structs import astuple, replace

from .._runtime.cancellation import cancel_all
from .._wire import names
from .._wire.codec import Json
from .errors import OTHER_PROCESS, BusyError, RpcError, UnavailableError, invalid_params
from .limits import Limits
from .questions import Call, count_wait, digest_of
from .quota import LARGE_REQUEST, Quota, quota_of_large_requests
from .replicas.relay import Emit, GoneError, Relay, holder_of
from .request import Client, NoOutput, Request
from .signing import Signer
from .tasks.jobs import Announce, Tasks
from .tasks.protocol import created
from .tasks.relayed import RelayedTasks

# Questions that are asked together start a turn of the loop apart for each level of `gather` or `wait_for`.
QUIET_TURNS = 8
_GONE = f"The call that asked is gone: it had its answer, or {OTHER_PROCESS}. Nothing was run again."

Work: TypeAlias = Callable[[Call], Coroutine[Any, Any, Json]]


class _Suspended(NamedTuple):
    """A call between two rounds."""

    call: Call
    task: asyncio.Task[Json]
    asked: list[str]
    """The keys that the client was given. The function may have asked more since."""
    caller: Hashable
    size: int
    """Of its request, if that is large."""
    expiry: asyncio.TimerHandle


class _Relayed(NoOutput):
    """The output of a round that has reached another replica."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def send(self, frame: bytes, *, is_optional: bool = False) -> None:
        self._emit(frame.decode())


class Rounds:
    """Holds the calls that are suspended."""

    def __init__(self, signer: Signer, limits: Limits, relay: Relay, tasks: Tasks) -> None:
        self._signer, self._limits, self._relay, self.tasks = signer, limits, relay, tasks
        self.relayed = RelayedTasks(relay, tasks, limits)
        relay.handlers["round"] = self._on_round
        self._suspended: dict[str, _Suspended] = {}
        self._quota = Quota(limits.suspended_calls, limits.suspended_calls_per_caller)
        # Apart from the engine's, or the suspended calls could leave no room for the rounds that answer them.
        self._large = quota_of_large_requests(limits)
        # A plain function keeps its thread while it waits, and some must be left for those that ask nothing.
        waiting = max(1, limits.threads * 3 // 4), max(1, limits.threads_per_caller * 3 // 4)
        self._call_threads, self._task_threads = Quota(*waiting), Quota(*waiting)

    async def run(self, request: Request, work: Work, *, replay: bool) -> Json:
        """The call's result, or the one that asks for input. A task is announced on the way, and runs to its end."""
        answers, signed = request.params.get("inputResponses"), request.params.get("requestState")
        if request.ask_client is not None:
            if signed is not None:
                raise invalid_params("This version of the protocol has no requestState. Nothing was run.")
            if not request.may_be_task:
                return await work(Call(request, self._call_threads))
        if not isinstance(answers, dict | None):
            raise invalid_params("inputResponses must be an object")
        # The state is good only for the same user's very same call.
        purpose = digest_of([request.user_id, request.method, _subject(request.params), replay])
        state = None if signed is None else self._verified(purpose.encode(), signed)
        if state is None or replay:
            call = Call(request, self._task_threads if request.may_be_task else None if replay else self._call_threads)
            _give_answers(call, state, answers or {})
            if request.job is not None:
                call.follow(request.job.call)
                request.job.call = call
            task = asyncio.Task(work(call))
            task.add_done_callback(partial(_on_done, call))
        elif holder_of(state["handle"]) == self._relay.id:
            call, task = self._resume(state["handle"], answers or {})
            call.request = request
        else:
            return await self._pass_on(request, {"handle": state["handle"], "answers": answers, "purpose": purpose})
        if not call.is_task:
            announce = partial(_announce, request)
            if (result := await self._finish_round(call, task, purpose, announce, replay=replay)) is not None:
                return result
        return await task

    async def _pass_on(self, request: Request, round: Json) -> Json:
        """The request has been let in here. Its headers stay here too, so that no credential goes through the store."""

        def send(frame: str) -> None:
            request.output.send(frame.encode(), is_optional=True)

        round |= {"meta": request.meta, "client": astuple(request.client), "may_be_task": request.may_be_task}
        with self.relayed.expecting(request) as round["back"]:
            try:
                reply = await self._relay.ask(holder_of(round["handle"]), "round", round, send)
            except GoneError:
                self._relay.check_not_recovering()
                raise invalid_params(_GONE) from None
            if "task" not in reply:
                return reply["result"]  # type: ignore[no-any-return]
            if round["back"] is None:
                return created(request, reply["task"])
            _announce(request, reply["task"])
            return await self.relayed.result(round["back"], request, reply["task"])

    async def _on_round(self, round: Json, emit: Emit) -> Json:
        call, task = self._resume(round["handle"], round["answers"] or {})
        own = {"meta": round["meta"], "client": Client(*round["client"]), "may_be_task": round["may_be_task"]}
        call.request = request = replace(call.request, output=_Relayed(emit), is_over=False, **own)
        reply: Json = {}

        def announce(stored: Json) -> asyncio.Task[Json]:
            reply["task"] = stored
            return task if round["back"] is None else self.relayed.send_back(round["back"], request, task)

        try:
            reply["result"] = await self._finish_round(call, task, round["purpose"], announce, replay=False)
            return reply
        finally:
            request.is_over = True

    async def _finish_round(
        self, call: Call, task: asyncio.Task[Json], purpose: str, announce: Announce, *, replay: bool
    ) -> Json | None:
        """None if the call has become a task."""
        goes_on = False
        try:
            await _until_done_or_waiting(call, task)
            if task.done():
                return task.result()
            if call.adoption is not None:
                if not call.request.may_be_task:  # it did in an earlier round
                    raise invalid_params("The client no longer takes a task, so the call was stopped.")
                await self._adopt(call, task, announce)
                goes_on = True
                return None
            asked = dict(call.open)
            state: Json
            if replay:
                state = {"known": dict(call.known), "asked": {key: each.digest for key, each in asked.items()}}
            else:
                state, goes_on = {"handle": self._suspend(call, task)}, True
        finally:
            if not (goes_on or task.done()):
                call.is_cancelled = True
                await cancel_all([task])  # its clean-up comes before the next run, and before the lifespan's end
        state["expires"] = time.time() + min(self._limits.answer_time, 1e9)
        return {
            "resultType": "input_required",
            "inputRequests": {key: each.wire for key, each in asked.items()},
            "requestState": self._signer.sign(purpose.encode(), state),
        }

    async def _adopt(self, call: Call, task: asyncio.Task[Json], announce: Announce) -> None:
        try:
            await self.tasks.adopt(call, task, announce)
        except (BusyError, UnavailableError) as error:
            if call.has_begun:  # so the client must not send it again
                text = f"{error.message} The call was stopped, and may have done part of its work."
                raise RpcError(names.INTERNAL_ERROR, text) from None
            raise

    def _verified(self, purpose: bytes, signed: Any) -> Json:
        state: Json | None = self._signer.verify(purpose, signed)
        if state is None:
            raise invalid_params(f"The requestState is not for this call, or {OTHER_PROCESS}. Nothing was run.")
        if state["expires"] < time.time():
            raise invalid_params("The answer has come too late, and the call has ended. Nothing was run again.")
        return state

    def _suspend(self, call: Call, task: asyncio.Task[Json]) -> str:
        caller, size = call.request.caller, call.request.size if call.request.size > LARGE_REQUEST else 0
        if not self._large.has_room(caller, size):
            raise RpcError(names.INTERNAL_ERROR, "Too many large calls wait for answers, so this one was stopped.")
        count_wait(self._quota, caller)
        self._large.add(caller, size)
        handle = next(self._relay.ids)
        expiry = asyncio.get_running_loop().call_later(min(self._limits.answer_time, 1e9), self._expire, handle)
        self._suspended[handle] = _Suspended(call, task, list(call.open), caller, size, expiry)
        return handle

    def _resume(self, handle: str, answers: Json) -> tuple[Call, asyncio.Task[Json]]:
        if handle not in self._suspended:
            raise invalid_params(_GONE)
        call, task, asked, *_ = self._take(handle)
        call.give_answers({key: answers.get(key) for key in asked})  # the rest are asked again
        return call, task

    def _take(self, handle: str) -> _Suspended:
        suspended = self._suspended.pop(handle)
        suspended.expiry.cancel()
        self._quota.add(suspended.caller, -1)
        self._large.add(suspended.caller, -suspended.size)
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


def _announce(request: Request, task: Json) -> asyncio.Task[Json]:
    if request.announce is None:  # middleware has answered it, and left the call running
        raise asyncio.CancelledError
    return request.announce(created(request, task))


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


async def _until_done_or_waiting(call: Call, task: asyncio.Task[Json]) -> None:
    while True:
        if not (task.done() or call.open or call.adoption):
            await call.has_news.wait()
        quiet = 0
        while quiet < QUIET_TURNS and not (task.done() or call.adoption):
            quiet = 0 if call.has_news.is_set() else quiet + 1
            call.has_news.clear()
            await asyncio.sleep(0)
        if task.done() or call.open or call.adoption:
            return
