"""One request on its way to an upstream, and all that comes back before its result: progress, logs and questions."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from .._runtime.cancellation import cancel_all
from .._wire import methods, names
from .._wire.codec import Json, dump
from .._wire.envelope import notification, params_of
from .._wire.methods import Method
from ..client import inputs
from ..client.call import Call as UpstreamCall
from ..client.connection.eras import Era
from ..client.options import ClientSettings
from ..client.session import Session
from ..errors import ConfigError, McpError, RequestTimeoutError, ServerError, TransportError
from ..server import ToolFailure
from ..server.context import MAX_STATUS
from ..server.questions import Call
from ..types import LogMessage, Progress, Task
from ..types.inputs import InputParams
from .roots import KeptRoots
from .translation import meta_to_pass, without_own
from .upstreams import handlers_for, refuse

_LEVELS = list(names.LOG_LEVELS)
# The options that go with each handler.
_HANDLERS = {"on_elicitation": ("url_elicitation",), "on_sampling": ("sampling_tools",), "roots": ()}


class _OwnSession:
    """A session that is one user's alone, and so may be given what belongs to none of their calls."""

    def __init__(self, era: Era, tell_listeners: Callable[[Json], None]) -> None:
        self.kept = KeptRoots(is_kept=era.connection.roots_given > 0)
        self.calls: dict[Forwarding, None] = {}
        self._tell_listeners = tell_listeners

    def take_over(self, session: Session) -> None:
        """Except for the handlers that the gateway's author has given."""
        settings = session.context.settings
        handlers: Json = {"on_log": self._on_log} if settings.on_log is None else {}
        if handlers := handlers | ({"roots": self.kept.get} if settings.roots is list else {}):
            session.context.settings = settings.with_handlers(handlers)

    def _on_log(self, message: LogMessage) -> None:
        """A stateless caller hears logs only within a call."""
        self._tell_listeners(without_own(message._wire))
        for each in reversed(self.calls):
            if (request := each.call.request).is_stateless and request.client.takes_log(message.level):
                each.on_log(message)
                break


_own_sessions: WeakKeyDictionary[Session, _OwnSession] = WeakKeyDictionary()


class Forwarding:
    """`call` is the caller's side. Unless the upstream is shared, `tell_listeners` takes logs that are no call's."""

    def __init__(self, call: Call, tell_listeners: Callable[[Json], None] | None) -> None:
        self.call, self._tell_listeners = call, tell_listeners
        self._roots: list[Json] | None = None
        self._gives_roots = False
        self._questions: set[asyncio.Future[None]] = set()

    async def send(self, session: Session, base: UpstreamCall, method: Method, params: Json) -> Json:
        era, own, kept = await session.connector.ready(base), None, None
        if era.has_session:
            await self._set_level(session, era, base)
        if self._tell_listeners is not None:
            if (own := _own_sessions.get(session)) is None:
                own = _own_sessions[session] = _OwnSession(era, self._tell_listeners)
            own.take_over(session)
            kept, own.calls[self] = own.kept, None
        try:
            turn: AbstractAsyncContextManager[None] = nullcontext()
            if kept and kept.is_kept and era.has_session and base.caller.settings.roots is list and method.interactive:
                turn = kept.holding(await self._callers_roots(), era, base)
            async with turn:
                self.call.has_begun, call = True, self._upstream_call(base, era, kept)
                try:
                    result = await self._send(session, era, call, method, params)
                except ServerError:
                    await self._wait_for_answers()
                    raise
                except BaseException:
                    # A legacy connection remembers whose call was given up, and by these handlers all of this request.
                    call.caller.settings = session.context.settings
                    raise
        finally:
            if own is not None:
                del own.calls[self]
                self._withdraw_roots(own.kept, era, base)
        await self._wait_for_answers()
        return result

    async def _send(self, session: Session, era: Era, call: UpstreamCall, method: Method, params: Json) -> Json:
        if method is not methods.CALL_TOOL:
            return await session.requests.result(method, params, call) or {}
        if not isinstance(outcome := await session.start_task(params, call), Task):
            return outcome._wire
        try:
            await self.call.become_task()
            if outcome.status_message and self.call.is_task:
                self.call.report(outcome.status_message[:MAX_STATUS])
            return (await session.task_result(outcome, call))._wire
        except BaseException as error:  # nobody else could collect it, and until then it holds the session
            is_lost = era.holds_tasks and era.ended.is_set()
            if not is_lost:
                session.context.spawn(_cancel(session, outcome, call.background_copy()))
            if isinstance(error, TransportError | RequestTimeoutError):
                error.may_have_run = True
            elif isinstance(error, ServerError) and (is_lost or await _is_unknown(session, outcome, call, error)):
                raise TransportError(f"{session.context.name} has lost the task.", may_have_run=True) from None
            raise

    def _upstream_call(self, base: UpstreamCall, era: Era, kept: KeptRoots | None) -> UpstreamCall:
        """With the handlers of this caller, and with the credentials and the limits that the hub has given it."""
        request, own = self.call.request, base.caller.settings
        handlers = handlers_for(
            request.client.capabilities,
            elicitation=partial(self._ask_one, methods.ELICIT),
            sampling=partial(self._ask_one, methods.SAMPLE),
            roots=self._callers_roots,
        )
        if era.has_session:  # a shared one would keep this user's roots for everyone
            handlers["roots"] = own.roots if kept is None or own.roots is None else partial(self._roots_to_keep, kept)
        authors = _authors_handlers(own)
        settings = own.with_handlers(handlers | authors | {"on_log": self.on_log})
        meta, level = meta_to_pass(request.meta), request.client.log_level
        return replace(
            base,
            caller=replace(
                base.caller, settings=settings, offers=settings.offers, parent=base.caller.parent or base.caller
            ),
            meta=meta | {names.LOG_LEVEL: level} if level and not era.has_session else meta,
            fresh=True,  # the caller has its own cache, and the two lifetimes would add up
            on_progress=self._on_progress,
            # A stateless caller has said whether it takes one. For a legacy caller, the gateway waits if it must.
            takes_task=request.may_be_task or not (request.is_stateless or era.has_session),
            answer_inputs=None if authors else self._ask_all,
        )

    async def _set_level(self, session: Session, era: Era, call: UpstreamCall) -> None:
        """Never to a higher one, since another caller may want the rest."""
        wanted, known = self.call.request.client.log_level, session.connector.log_level
        if wanted and (known is None or _LEVELS.index(wanted) < _LEVELS.index(known)):
            session.connector.log_level = wanted
            if era.allows(methods.SET_LEVEL, call.caller):
                with suppress(ServerError):
                    await session.requests.result(methods.SET_LEVEL, {"level": wanted}, call.background_copy())

    # Telling the caller.

    def _notify(self, method: Method, params: Json) -> None:
        if not (request := self.call.request).is_over:
            request.output.send(dump(notification(method.name, params)), is_optional=True)

    def _on_progress(self, progress: Progress) -> None:
        token = self.call.request.meta.get("progressToken")
        params = without_own(progress._wire) | {"progressToken": token} if type(token) in (str, int) else None
        if self.call.is_task:
            self.call.report((progress.message or f"{progress.progress:.12g}")[:MAX_STATUS], params)
        elif params is not None:
            self._notify(methods.PROGRESS, params)

    def on_log(self, message: LogMessage) -> None:
        if self.call.request.client.takes_log(message.level):
            self._notify(methods.LOG, without_own(message._wire))

    # Asking it.

    async def _ask(self, method: str, params: Json, key: str | None = None) -> Json:
        params = without_own(params)
        if params.get("mode") == "url" and not self.call.request.is_stateless:
            params.setdefault("elicitationId", secrets.token_urlsafe(16))
        return without_own(await self.call.ask(method, params, key))

    async def _ask_one(self, method: Method, params: InputParams) -> Json:
        self._questions.add(answered := asyncio.get_running_loop().create_future())
        try:
            return inputs.wire_answer(params, await self._ask(method.name, params._wire))
        except (ToolFailure, ConfigError) as failure:  # the upstream decides what becomes of its call
            raise inputs.Refusal(str(failure)) from None
        finally:
            self._questions.discard(answered)
            answered.set_result(None)

    async def _wait_for_answers(self) -> None:
        """A legacy process does not say which call a question is for, so this one may be carrying another's."""
        if self._questions:
            await asyncio.wait(self._questions)

    async def _ask_all(self, asked: Json) -> Json:
        asking = [asyncio.Task(self._ask(each["method"], params_of(each), key)) for key, each in asked.items()]
        try:
            return dict(zip(asked, await asyncio.gather(*asking), strict=True))
        finally:
            await cancel_all([each for each in asking if not each.done()])

    async def _callers_roots(self) -> list[Json]:
        """Empty if it has none, or will not say."""
        if self._roots is None:
            roots, request = [], self.call.request
            if isinstance(request.client.capabilities.get("roots"), dict) and request.method in methods.RESUMABLE:
                with suppress(ToolFailure, ConfigError):
                    roots = inputs.root_list((await self._ask(methods.LIST_ROOTS.name, {})).get("roots"))
            self._roots = roots
        return self._roots

    async def _roots_to_keep(self, kept: KeptRoots) -> list[Json]:
        if kept.is_changing or self.call.has_ended:  # so the question is not this call's
            return await kept.get()
        self._gives_roots = True
        kept.roots = await self._callers_roots()
        return kept.roots

    def _withdraw_roots(self, kept: KeptRoots, era: Era, call: UpstreamCall) -> None:
        """So that an upstream that remembers them asks again, at once or in the next call."""
        if self._gives_roots and not (kept.is_kept or era.ended.is_set()):
            era.connection.send_unawaited(era, methods.ROOTS_CHANGED, {}, call.background_copy())


def _authors_handlers(settings: ClientSettings) -> dict[str, Any]:
    """Those that the gateway's author has given answer in the caller's place."""
    return {
        each: getattr(settings, each)
        for name, options in _HANDLERS.items()
        if getattr(settings, name) not in (None, refuse, list)
        for each in (name, *options)
    }


async def _is_unknown(session: Session, task: Task, call: UpstreamCall, error: ServerError) -> bool:
    """A caller would take that code to mean that nothing was run. But it may also be the task's own error."""
    try:
        if error.code == names.INVALID_PARAMS:
            await session.tasks.get(task, call.background_copy())
    except McpError:
        return True
    return False


async def _cancel(session: Session, task: Task, call: UpstreamCall) -> None:
    with suppress(Exception):
        await session.cancel_task(task, call)
    session.on_task_end(task)
