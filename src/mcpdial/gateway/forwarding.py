"""One request on its way to an upstream, and all that comes back before its result: progress, logs and questions."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from .._runtime.cancellation import cancel_all
from .._wire import methods, names
from .._wire.codec import Json, dump
from .._wire.envelope import notification, params_of
from .._wire.methods import Method
from ..client.call import Call as UpstreamCall
from ..client.connection.eras import Era
from ..client.session import Session
from ..errors import ServerError
from ..server.questions import Call
from ..types import LogMessage, Progress, Task, Value
from .translation import meta_to_pass, without_own
from .upstreams import handlers_for

# For a legacy upstream that has been told of new roots to ask for them.
ROOTS_WAIT = 1.0
_LEVELS = list(names.LOG_LEVELS)


class _Kept:
    """What a legacy upstream may ask of one user's session when no call is under way."""

    def __init__(self) -> None:
        self.roots: Any = []
        self.changing = asyncio.Lock()


_kept: WeakKeyDictionary[Session, _Kept] = WeakKeyDictionary()


class Forwarding:
    """`call` is the caller's side. `on_log` takes the user's logs that belong to no call."""

    def __init__(self, call: Call, on_log: Callable[[LogMessage], object]) -> None:
        self._call, self._on_untied_log = call, on_log
        self._roots: Json | None = None

    async def send(self, session: Session, base: UpstreamCall, method: Method, params: Json) -> Json:
        era = await session.connector.ready(base)
        call = self._upstream_call(base, era)
        if era.has_session:
            await self._set_level(session, base)
        if base.user_key is None:
            kept = _kept.get(session) or self._keep(session)
            if era.connection.roots_given and "roots" in call.caller.offers and method.name in methods.RESUMABLE:
                await self._give_roots(session, era, kept, base)
        if method is not methods.CALL_TOOL:
            return await session.requests.result(method, params, call) or {}
        if self._call.is_task or not self._call.request.may_be_task:
            return (await session.call_tool(params, call))._wire  # type: ignore[no-any-return]
        if not isinstance(outcome := await session.start_task(params, call), Task):
            return outcome._wire
        try:
            self._on_task(outcome)
            await self._call.become_task()
            return (await session.task_result(outcome, call))._wire
        except BaseException as error:
            if not isinstance(error, ServerError):  # nobody else could collect it
                session.context.spawn(_cancel(session, outcome, call.background_copy()))
            raise

    def _upstream_call(self, base: UpstreamCall, era: Era) -> UpstreamCall:
        """With the handlers of this caller, and with the credentials and the limits that the hub has given it."""
        request, own = self._call.request, base.caller.settings
        handlers = handlers_for(
            request.client.capabilities,
            elicitation=partial(self._ask_one, methods.ELICIT),
            sampling=partial(self._ask_one, methods.SAMPLE),
            roots=self._ask_for_roots,
        )
        if base.user_key is not None and era.has_session:  # it would keep this user's roots for everyone
            handlers["roots"] = own.roots
        settings = own.with_handlers(handlers | {"on_log": self._on_log})
        meta, level = meta_to_pass(request.meta), request.client.log_level
        return replace(
            base,
            caller=replace(
                base.caller, settings=settings, offers=settings.offers, parent=base.caller.parent or base.caller
            ),
            meta=meta | {names.LOG_LEVEL: level} if level and not era.has_session else meta,
            fresh=True,  # the caller has its own cache, and the two lifetimes would add up
            on_progress=self._on_progress,
            # A stateless caller has said whether it takes one. For a legacy caller, the gateway waits.
            takes_task=request.may_be_task or not request.is_stateless,
            answer_inputs=self._ask_all,
            on_task=self._on_task,
        )

    # What the caller has set.

    async def _set_level(self, session: Session, call: UpstreamCall) -> None:
        """Never to a higher one, since another caller may want the rest."""
        wanted, known = self._call.request.client.log_level, session.connector.log_level
        if wanted and (known is None or _LEVELS.index(wanted) < _LEVELS.index(known)):
            session.connector.log_level = wanted
            if (era := session.connector.era) and era.allows(methods.SET_LEVEL, call.caller):
                with suppress(ServerError):
                    await session.requests.result(methods.SET_LEVEL, {"level": wanted}, call.background_copy())

    def _keep(self, session: Session) -> _Kept:
        kept = _kept[session] = _Kept()
        handlers: Json = {"on_log": self._on_untied_log}
        if session.context.settings.roots is list:
            handlers["roots"] = lambda: kept.roots
        session.context.settings = session.context.settings.with_handlers(handlers)
        return kept

    async def _give_roots(self, session: Session, era: Era, kept: _Kept, call: UpstreamCall) -> None:
        """A legacy upstream asks once and keeps the answer, but each caller has its own roots, and may change them."""
        roots = (await self._ask_for_roots()).get("roots")
        async with kept.changing:
            if roots != kept.roots and isinstance(roots, list):
                kept.roots, given, deadline = roots, era.connection.roots_given, monotonic() + ROOTS_WAIT
                await session.requests.send(methods.ROOTS_CHANGED, None, call.background_copy())
                while era.connection.roots_given == given and monotonic() < deadline:
                    await asyncio.sleep(0.005)
                await asyncio.sleep(0.05)  # nothing says when it has taken them up

    # Telling the caller.

    def _notify(self, method: Method, params: Json) -> None:
        if not (request := self._call.request).is_over:
            request.output.send(dump(notification(method.name, params)), is_optional=True)

    def _on_progress(self, progress: Progress) -> None:
        if self._call.is_task and progress.message:
            self._call.report(progress.message)
        elif type(token := self._call.request.meta.get("progressToken")) in (str, int):
            self._notify(methods.PROGRESS, without_own(progress._wire) | {"progressToken": token})

    def _on_log(self, message: LogMessage) -> None:
        if self._call.request.client.takes_log(message.level):
            self._notify(methods.LOG, without_own(message._wire))

    def _on_task(self, task: Task) -> None:
        if task.status_message and task.status_message != self._call.status:
            self._call.report(task.status_message)

    # Asking it.

    async def _ask(self, method: str, params: Json, key: str | None = None) -> Json:
        params = without_own(params)
        if params.get("mode") == "url" and not self._call.request.is_stateless:
            params.setdefault("elicitationId", secrets.token_urlsafe(16))
        return without_own(await self._call.ask(method, params, key))

    async def _ask_one(self, method: Method, params: Value) -> Json:
        return await self._ask(method.name, params._wire)

    async def _ask_for_roots(self) -> Json:
        self._roots = self._roots or await self._ask(methods.LIST_ROOTS.name, {})
        return self._roots

    async def _ask_all(self, asked: Json) -> Json:
        asking = [asyncio.Task(self._ask(each["method"], params_of(each), key)) for key, each in asked.items()]
        try:
            return dict(zip(asked, await asyncio.gather(*asking), strict=True))
        finally:
            await cancel_all([each for each in asking if not each.done()])


async def _cancel(session: Session, task: Task, call: UpstreamCall) -> None:
    with suppress(Exception):
        await session.cancel_task(task, call)
