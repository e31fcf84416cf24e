"""A connected client: finds out whose each call is, and gives it that user's session."""

import asyncio
import math
from collections.abc import Callable, Sequence
from time import monotonic

from msgspec import Struct

from .._runtime import Engine, EngineLoop, closed_error
from .._wire.headers import purpose
from ..transports.auth import Identity
from ..transports.targets import Http, Stdio, Target
from .call import Call, Caller, new_call
from .context import ClientContext, HandlerError
from .options import CallOptions
from .session import Session
from .users import Users


class Operation(Struct):
    """A call and its session, which is held until the block is left."""

    session: Session
    call: Call

    def __enter__(self) -> tuple[Session, Call]:
        self.session.calls += 1
        return self.session, self.call

    def __exit__(self, _kind: object, raised: BaseException | None, _traceback: object) -> None:
        if (identity := self.call.identity) is not None and identity.authorizer is not None:
            identity.authorizer.on_call_end()
        self.session.calls -= 1
        if not self.call.is_background:
            self.session.used_at = monotonic()
        self.session.release()
        if type(raised) is HandlerError:
            error, context = raised.error, raised.error.__context__
            try:
                raise error
            finally:
                error.__context__ = context  # as the handler raised it


class ClientEngine(Engine):
    """Gives each call its user's session.

    `name` is for errors and logs, `allows` says which tools may be used, and nothing connects until `after` are done.
    """

    def __init__(
        self,
        target: Target,
        caller: Caller,
        engine_loop: EngineLoop,
        *,
        name: str | None = None,
        allows: Callable[[str], bool] | None = None,
        after: Sequence[asyncio.Task[None]] = (),
    ) -> None:
        self._context = context = ClientContext(target, caller.settings, engine_loop)
        super().__init__(engine_loop, context.closing)
        self.name = context.name = name or context.name
        self.target, self.caller = target, caller
        self.is_shared = not (isinstance(target, Http) or (isinstance(target, Stdio) and target.per_user))
        """All users' calls go through one connection, on which the server cannot tell them apart."""
        self._users = Users(context, allows, after)
        self.on_begin: Callable[[Session, Call], object] | None = None
        self.own: Session | None = None
        """The session of whoever connected. It lasts as long as the client."""
        if caller.auth is None or not caller.auth.varies_by_call:
            self.own = self._users.hold(caller.user)
            self.own.connector.offer(caller.offers)

    async def begin(self, caller: Caller, options: CallOptions) -> Operation:
        """Make a call and hold its user's session. Enter the result at once, or the session is never released."""
        call = new_call(caller, options)
        caller = call.caller
        auth, user = caller.auth, caller.user
        if varies := auth is not None and auth.varies_by_call:
            work = auth.for_call(self._context, is_named=caller.has_own_auth)
            token, auth = await self._context.get_credentials(work, call)
            user = user._replace(token=token)
            (caller.parent or caller).last_token = token
        if self.closing.is_set():
            raise closed_error(self.name)
        offers = caller.offers
        if self.is_shared:
            session = self._users.hold(self.caller.user)
            if user != session.user:
                call.user_key, session.context.is_shared = user, True
                if "roots" in offers:
                    offers -= {"roots"}  # a legacy process gets the client's own, or none
        else:
            session = self._users.hold(user)
            if caller.handlers:  # the user's other views may still count on those that this one does not give
                session.context.settings = session.context.settings.with_handlers(caller.handlers)
        context = session.context
        try:
            if not offers <= session.connector.offers:
                session.connector.offer(offers)
            for name, value in caller.headers.items() if caller.headers else ():
                context.secrets.add(value, "token" if purpose(name) == "credential" else "header")
            if isinstance(context.target, Http):
                authorizer = None if auth is None else context.authorizer(auth, is_of_call=varies)
                call.identity = Identity((caller.parent or caller).headers, authorizer, caller.has_own_auth)
            if self.on_begin is not None:
                self.on_begin(session, call)
        except BaseException:
            session.release()
            raise
        return Operation(session, call)

    async def begin_as_owner(self) -> Operation:
        """As `begin`, for whoever connects."""
        operation = await self.begin(
            self.caller, {"timeout": self.caller.settings.connect_timeout, "max_time": math.inf}
        )
        if self.own is None:
            self.own = self._users.hold(operation.session.user)
        return operation

    def session_of(self, caller: Caller) -> Session | None:
        """The session that a caller has, if that can be told without asking its credentials."""
        if self.own is not None and (self.is_shared or caller is self.caller):
            return self.own
        return self._users.sessions.get(caller.user._replace(token=caller.last_token))

    @property
    def has_calls(self) -> bool:
        return any(each.calls for each in self._users.sessions.values())

    def end_session(self, session: Session) -> None:
        """The user's next call starts a new one."""
        self._users.drop(session)
        if session is self.own:
            self.own = self._users.hold(session.user)
            self.own.connector.offer(session.connector.offers)

    async def _connect(self) -> None:
        with await self.begin_as_owner() as (session, call):
            await session.connector.ready(call.for_session(math.inf))

    def close_soon(self) -> asyncio.Task[None]:
        self._users.close_soon()
        return super().close_soon()

    async def _shut_down(self) -> None:
        self._users.close_soon()
        await self._context.end_tasks()
        await self._users.close()
        await self._context.shared_pool.aclose()
