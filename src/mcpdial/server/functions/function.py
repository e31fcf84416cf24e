"""Runs one call of an author's function."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

import msgspec

from ..._wire.codec import Json
from ...errors import ConfigError
from ..context import Context
from ..errors import RpcError, ToolFailure, report_crash
from ..questions import Call
from ..request import Request
from ..services import Lifespan, Services
from ..timeouts import Timeout
from .signature import Signature

RunOn: TypeAlias = Literal["pool", "main", "loop"]
TaskMode: TypeAlias = bool | Literal["required", "manual"]
Read: TypeAlias = Callable[[Json], dict[str, Any]]
# In bytes of JSON. Larger arguments may take over a few milliseconds to read, so a thread does that.
MAX_READ_ON_LOOP = 16 << 10
_to_measure = msgspec.json.Encoder(enc_hook=id).encode  # middleware may have put any object there


class Function:
    """Runs a function where it asks to be run, within its time, and contains its crashes."""

    def __init__(
        self,
        function: Callable[..., Any],
        lifespan: Lifespan | None,
        *,
        timeout: float | None = None,
        replay: bool = False,
        run_on: RunOn = "pool",
        task: TaskMode = False,
    ) -> None:
        self.function = function
        self.signature = Signature(function)
        self.task = task
        if not (isinstance(task, bool) or task in ("required", "manual")):
            raise ConfigError(f"task must be True, 'required' or 'manual', not {task!r}.")
        if task == "manual" and not self.signature.context_names:
            raise ConfigError(f"With task='manual', {self.signature.name} needs a Context, for start_task().")
        self._lifespan, self._timeout, self._replay, self._run_on = lifespan, timeout, replay, run_on
        if run_on not in ("pool", "main", "loop") or (self.signature.is_async and run_on == "main"):
            raise ConfigError(f"run_on must be 'pool', 'main' or 'loop', and {self.signature.name} a plain function.")
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise ConfigError(f"timeout must be a positive number of seconds, not {timeout!r}.")

    def run(
        self, arguments: Json, read: Read, request: Request, services: Services, to_result: Callable[[Any], Json]
    ) -> Awaitable[Json]:
        """Raises only ToolFailure and RpcError. `read` may block, so it runs where the function does."""
        if not (self.signature.context_names or request.may_be_task):
            return self._run(arguments, read, request, services, to_result, None)
        return services.rounds.run(
            request, partial(self._run, arguments, read, request, services, to_result), replay=self._replay
        )

    async def _run(
        self,
        arguments: Json,
        read: Read,
        request: Request,
        services: Services,
        to_result: Callable[[Any], Json],
        call: Call | None,
    ) -> Json:
        usual = services.limits.task_time if call and call.is_task else services.limits.call_time
        seconds, has_returned = self._timeout or usual, False
        limit = Timeout(services.timeouts, seconds)
        task, contexts = limit.task, {}
        is_over: list[bool] = []
        try:
            with limit:
                if call is not None:
                    call.time_limit, call.has_own_timeout = limit, self._timeout is not None
                    if self.task != "manual" or not request.is_stateless:  # a legacy client has asked for a task
                        await call.become_task()
                    call.has_begun = True
                    context = Context(call, await services.lifespans.value_of(self._lifespan))
                    contexts = dict.fromkeys(self.signature.context_names, context)
                if not self.signature.is_async and self._run_on != "loop":
                    work = partial(self._call, arguments, read, contexts, is_over)
                    threads = services.rounds.tasks.threads if request.may_be_task else services.threads
                    value = await threads.run(work, request.caller, on_main=self._run_on == "main")
                elif self._is_quick_to_read(arguments):
                    value = self.function(**read(arguments), **contexts)
                else:
                    named = await services.threads.run(partial(read, arguments), request.caller)
                    value = self.function(**named, **contexts)
                if hasattr(value, "__await__"):
                    value = await value
            has_returned = True
            return to_result(value)
        except BaseException as error:
            # A function may raise these by itself, and then they are crashes too.
            if isinstance(error, asyncio.CancelledError) and task.cancelling():
                raise
            if isinstance(error, GeneratorExit) and not (
                asyncio._get_running_loop() and asyncio.current_task() is task
            ):
                raise
            raise self._told(error, limit, seconds, services, (call.request if call else request).headers) from None
        finally:
            is_over.append(True)
            if call is not None:
                call.end(is_cancelled=not has_returned)

    def _call(self, arguments: Json, read: Read, contexts: Json, is_over: list[bool]) -> Any:
        named = read(arguments)
        return None if is_over else self.function(**named, **contexts)  # a call that has failed must not start

    def _is_quick_to_read(self, arguments: Json) -> bool:
        """Text for a text parameter is, at any length."""
        others = [value for name, value in arguments.items() if name not in self.signature.text_names]
        return len(_to_measure(others)) <= MAX_READ_ON_LOOP

    def _told(
        self, error: BaseException, limit: Timeout, seconds: float, services: Services, headers: Mapping[str, str]
    ) -> BaseException:
        if limit.has_expired:
            return ToolFailure(f"It took more than {seconds:g} s and was given up. It may have done part of its work.")
        while isinstance(error, BaseExceptionGroup) and error.split((ToolFailure, RpcError))[1] is None:
            error = error.exceptions[0]  # from a TaskGroup
        if isinstance(error, ToolFailure | RpcError):
            return error
        return report_crash(error, self.signature.name, services.on_crash, headers)
