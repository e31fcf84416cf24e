"""`ModelTools`: what a model sees of a hub or a client and what it may do, in no provider's form."""

import math
from collections.abc import Callable, Collection, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, NamedTuple, TypeAlias, TypedDict, TypeVar, Unpack

from .._runtime import EngineLoop, HandlerJob
from .._wire.codec import Json, plain
from ..client.async_client import operation
from ..client.base import BaseClient
from ..client.options import CallOptions, check_positive
from ..config.setup import take_patterns
from ..errors import ConfigError, McpError
from ..hub.base import BaseHub
from ..hub.engine import SEARCH_MAX_AGE
from ..hub.names import may_be_respelled
from ..hub.values import HubTool
from ..types import CallToolResult, Progress, Tool
from . import search
from .calls import Approve, CallProgress, ModelCall, ToolCall, coerced, read_arguments
from .outcomes import IMAGE_TYPES, MAX_IMAGE_SIDE, MAX_OUTPUT, CallOutcome, OutputLimits, cut, outcome_of
from .sources import ClientTools, HubTools, ToolSource

T = TypeVar("T")
# From an input schema to the real name of each argument that the model knows by another.
RealNames: TypeAlias = Callable[[Json], dict[str, str]]

APPROVAL_TIMEOUT = 3600.0
MAX_INSTRUCTIONS = 100_000  # characters, of each server


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of a toolbox. See docs/hub/models.md."""

    approve: Approve | None
    allow: Iterable[str] | None
    deny: Iterable[str]
    search: bool
    max_output: float
    images: bool
    max_image_side: float


class _Prepared(NamedTuple):
    """A call to send, and the definition that it was judged by, which `approve` cannot reach."""

    call: ToolCall
    definition: Json


class ModelTools:
    """The part of a toolbox that every provider and framework shares. `media_types` are those that the model takes.

    Its methods can be awaited from any asyncio or trio task, even if the hub or the client is a blocking one.
    """

    def __init__(
        self,
        source: BaseHub[Any] | BaseClient[Any],
        *,
        media_types: Collection[str] = IMAGE_TYPES,
        **options: Unpack[ToolOptions],
    ) -> None:
        if stray := options.keys() - ToolOptions.__annotations__:
            raise TypeError(f"unexpected keyword argument {stray.pop()!r}")
        if not isinstance(source, BaseHub | BaseClient):
            raise ConfigError(f"A toolbox takes a hub or a client, not a {type(source).__name__}.")
        self._owner, self._approve, self._searches = source, options.get("approve"), options.get("search", False)
        if not (self._approve is None or callable(self._approve)):
            raise ConfigError("approve must be a function.")
        allow, deny = take_patterns(dict(options))
        reads_annotations = self._approve is not None or self._searches
        rules = allow, deny, SEARCH_MAX_AGE if reads_annotations else math.inf
        self._source: ToolSource = (
            HubTools(source, *rules) if isinstance(source, BaseHub) else ClientTools(source, *rules)
        )
        check_positive("max_output", characters := options.get("max_output", MAX_OUTPUT))
        check_positive("max_image_side", side := options.get("max_image_side", MAX_IMAGE_SIDE))
        self._limits = OutputLimits(characters, media_types if options.get("images", True) else (), side)

    @property
    def _engine_loop(self) -> EngineLoop:
        return self._owner._engine_loop

    @operation
    async def list_tools(self) -> list[Tool]:
        """The tools to show the model, with names that every provider accepts."""
        return search.definitions() if self._searches else list(await self._source.list())

    @operation
    async def instructions(self) -> str:
        """What the servers whose tools are on offer want a model to know. A hub's are headed by their names."""
        sections = []
        for server, said in (await self._source.instructions()).items():
            if text := said.strip()[:MAX_INSTRUCTIONS]:
                sections.append(f"## {server}\n\n{text}" if server else text)
        return "\n\n".join(sections)

    @operation
    async def call_tool(
        self, name: str, arguments: Json | str | None = None, call_id: str | None = None, **options: Unpack[CallOptions]
    ) -> CallOutcome:
        """Run one call of the model's. A failure or a refusal is an outcome too."""
        return (await self.run([ModelCall(call_id, name, arguments)], options))[0]

    @operation
    async def run(
        self, calls: Sequence[ModelCall], options: CallOptions, real_names: RealNames | None = None
    ) -> list[CallOutcome]:
        """Run calls side by side, and give their outcomes in order."""
        self._source.check(options)
        approve, quiet = self._approve, options | {"on_progress": None}

        async def prepare(index: int) -> _Prepared | CallOutcome:
            return await self._prepare(calls[index], quiet, real_names)

        async def perform(index: int) -> CallOutcome:
            step = await prepare(index) if approve is None else await self._confirm(calls[index], steps[index], quiet)
            return await self._send(calls[index], step.call, index, options) if isinstance(step, _Prepared) else step

        async def for_each(work: Callable[[int], Coroutine[Any, Any, T]]) -> list[T]:
            if len(calls) == 1:  # the usual reply, which needs no task
                return [await work(0)]
            return await self._engine_loop.gather([work(index) for index in range(len(calls))])

        if approve is not None:
            # One question at a time, and all before any call is sent: then no result is lost if `approve` raises.
            steps = await for_each(prepare)
            for index, step in enumerate(steps):
                if isinstance(step, _Prepared):
                    verdict = await self._ask(approve, step.call, options.get("max_time") or APPROVAL_TIMEOUT)
                    steps[index] = (
                        self._failure(calls[index], verdict)
                        if isinstance(verdict, str)
                        else step._replace(call=verdict)
                    )
        return await for_each(perform)

    async def _prepare(
        self, call: ModelCall, options: CallOptions, real_names: RealNames | None
    ) -> _Prepared | CallOutcome:
        """What a model's call comes to before approval: the call to send, or the outcome if there is none to send."""
        try:
            if not isinstance(call.name, str):
                raise ConfigError("The tool's name must be text.")
            arguments = read_arguments(call.arguments)
            if self._searches:
                answer = await search.answer(self._source, call.name, arguments, options)
                if isinstance(answer, CallToolResult):
                    return outcome_of(call, answer, self._limits)
                tool, arguments = answer
            else:
                tool = await self._source.find(call.name, options, live=True)
        except McpError as error:
            return self._failure(call, str(error))
        if real_names is not None and any(map(may_be_respelled, arguments)):
            names = real_names(tool["inputSchema"])
            arguments = {names.get(name, name): value for name, value in arguments.items()}
        return _Prepared(
            ToolCall(call.id, HubTool.from_dict(plain(tool)), coerced(arguments, tool["inputSchema"])), tool
        )

    async def _confirm(
        self, made: ModelCall, step: _Prepared | CallOutcome, options: CallOptions
    ) -> _Prepared | CallOutcome:
        """An approval may take an hour, and holds only for the tool that it was given for."""
        if not isinstance(step, _Prepared):
            return step
        try:
            if await self._source.find(step.definition["name"], options, live=True) == step.definition:
                return step
            reason = "Its definition changed while it waited for approval. If it still fits, call it again."
        except McpError as error:
            reason = str(error)
        return self._failure(made, f"The tool was not called. {reason}")

    async def _ask(self, approve: Approve, call: ToolCall, seconds: float) -> ToolCall | str:
        """The call to send, or what to tell the model instead."""
        job = HandlerJob([(approve, (call,))], monotonic() + seconds)
        verdict = await self._engine_loop.run_handlers(job)
        if job.is_overdue:
            return f"The tool was not called, because no approval came within {seconds:g} s."
        if verdict is True:
            return call
        if isinstance(verdict, Mapping):
            return replace(call, arguments=dict(verdict))
        if verdict is False or isinstance(verdict, str):
            return f"The call was not approved, so the tool was not called. {verdict or ''}".strip()
        wanted = "True, False, a reason to refuse, or the arguments to use"
        raise ConfigError(f"approve must return {wanted}, not {type(verdict).__name__}. No tool was called.")

    async def _send(self, made: ModelCall, call: ToolCall, index: int, options: CallOptions) -> CallOutcome:
        if (on_progress := options.get("on_progress")) is not None:

            def report(progress: Progress) -> object:
                told = CallProgress(progress=progress.progress, call_id=call.id, tool=call.name, index=index)
                return on_progress(CallProgress.from_dict(progress.to_wire() | told._wire))

            options = options | {"on_progress": report}
        try:
            return outcome_of(made, await self._source.call(call.tool, call.arguments, options), self._limits)
        except McpError as error:
            is_unsaid = getattr(error, "may_have_run", False) and "may have run" not in str(error)
            return self._failure(made, f"{error} The tool may have run." if is_unsaid else str(error))

    def _failure(self, call: ModelCall, text: str) -> CallOutcome:
        return CallOutcome(call, cut([text], self._limits.characters), is_error=True)
