"""What a function can do besides returning."""

import asyncio
import concurrent.futures
import math
import secrets
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar, overload

from .._logs import logger
from .._wire import methods, names
from .._wire.codec import Json, NotJsonError, decode, encode, plain
from .._wire.envelope import notification
from ..errors import ConfigError
from ..types import CreateMessageResult, ElicitResult, Implementation, LogLevel, Root, SamplingMessage, Value
from . import forms
from .errors import invalid_params
from .questions import Call
from .request import Request
from .users import User

T = TypeVar("T")
V = TypeVar("V", bound=Value)
MAX_STATUS = 2000
_LEVELS = list(names.LOG_LEVELS)


class Context:
    """Given to a parameter that is annotated with it. A plain function passes a question to `wait`."""

    def __init__(self, call: Call, lifespan: Any) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._progress = -math.inf
        self.lifespan = lifespan
        """What the server's `lifespan` yielded."""

    @property
    def meta(self) -> Json:
        """The request's `_meta`."""
        return self._call.request.meta

    @property
    def headers(self) -> Mapping[str, str]:
        """With names in lower case. Empty unless the request came over HTTP."""
        return self._personal_request().headers

    @property
    def user(self) -> User | None:
        """Whom `auth` or middleware has said that the request is from."""
        return self._personal_request().user

    @property
    def state(self) -> dict[str, Any]:
        """What middleware has left for the function."""
        return self._personal_request().state

    def _personal_request(self) -> Request:
        self._call.request.is_personal = True
        return self._call.request

    @property
    def protocol_version(self) -> str:
        return self._call.request.client.version

    @property
    def client_info(self) -> Implementation | None:
        """The client's own word for what it is, which nothing has checked."""
        with suppress(ValueError):
            return Implementation.from_dict(plain(self._call.request.client.info))
        return None

    @property
    def client_capabilities(self) -> Json:
        return self._call.request.client.capabilities

    @property
    def is_cancelled(self) -> bool:
        """For a plain function to look at now and then. An async one is cancelled as any task is."""
        return self._call.is_cancelled

    # Telling the client.

    def progress(self, progress: float, total: float | None = None, message: str | None = None) -> None:
        """A report that is no further than the last one is not sent. In a task, it becomes the status message."""
        token, params = self.meta.get("progressToken"), None
        if self._call.is_task and message is not None:
            message = str(message)[:MAX_STATUS]
        if type(token) in (str, int) and progress > self._progress:
            self._progress = progress
            given = {"progressToken": token, "progress": progress, "total": total, "message": message}
            params = {key: each for key, each in given.items() if each is not None}
        if self._call.is_task:
            status = message or " of ".join(f"{each:.12g}" for each in (progress, total) if each is not None)
            frame = _encoded(methods.PROGRESS.name, params)
            self._on_loop(partial(self._call.report, status, decode(frame) if frame else None))
        elif params is not None:
            self._notify(methods.PROGRESS.name, params)

    def log(self, level: LogLevel, data: Any, logger: str | None = None) -> None:
        """Sent if the client has asked for this level."""
        if level not in _LEVELS:
            raise ConfigError(f"{level!r} is not a log level. Use one of {', '.join(_LEVELS)}.")
        wanted = self._call.request.client.log_level
        if wanted is not None and _LEVELS.index(level) >= _LEVELS.index(wanted):
            self._notify(methods.LOG.name, {"level": level, "data": data} | ({"logger": logger} if logger else {}))

    def disconnect(self) -> None:
        """Close a legacy HTTP call's connection. The call goes on, and its client comes back for the rest."""
        self._on_loop(lambda: self._call.request.output.disconnect())

    async def start_task(self) -> None:
        """In a tool with `task="manual"`, go on as a task from here, if the client takes one."""
        self._check_loop()
        await self._call.become_task()

    def _check_loop(self) -> None:
        """On another, as under `asyncio.run` in a plain function, it would never be woken."""
        if asyncio._get_running_loop() is not self._loop:
            raise ConfigError("This must run on the server's event loop. In a thread, pass it to context.wait().")

    def _notify(self, method: str, params: Json) -> None:
        if frame := _encoded(method, notification(method, params)):
            self._on_loop(partial(_send, self._call.request, frame))

    def _on_loop(self, action: Any) -> None:
        if asyncio._get_running_loop() is self._loop:
            action()
        else:
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(action)

    # Asking it.

    def wait(self, work: Coroutine[Any, Any, T]) -> T:
        """In a plain function, do what `await` would. It raises asyncio.CancelledError if the call ends first."""
        if asyncio._get_running_loop() is self._loop:
            work.close()
            raise ConfigError("wait() would block the loop. In an async function, use await.")
        if self._call.has_ended:  # the loop may have, too
            work.close()
            raise asyncio.CancelledError
        self._call.holds_thread = True
        try:
            return asyncio.run_coroutine_threadsafe(self._until_the_end(work), self._loop).result()
        except concurrent.futures.CancelledError:  # which `except Exception` would catch, and then carry on
            raise asyncio.CancelledError from None
        finally:
            self._call.holds_thread = False

    async def _until_the_end(self, work: Coroutine[Any, Any, T]) -> T:
        with closing(work), self._call.waiting():
            return await work

    @overload
    async def elicit(self, message: str, *, into: type[T], key: str | None = None) -> T | None: ...
    @overload
    async def elicit(self, message: str, form: Json | None = None, *, key: str | None = None) -> ElicitResult: ...
    async def elicit(self, message: str, form: Json | None = None, *, into: Any = None, key: str | None = None) -> Any:
        """Ask the user to fill in a form. With `into`, return it as that type, or None if the user would not.

        `form` is the JSON Schema of an object, or of each field by its name.
        """
        shape = forms.from_schema(form or {}) if into is None else forms.from_type(into)
        params = {"message": message, "requestedSchema": shape.schema}
        answer = _checked(ElicitResult, await self.ask(methods.ELICIT.name, params, key=key))
        if answer.action != "accept":
            answer.content = None
            return answer if into is None else None
        try:
            value = shape.read(answer.content or {})
        except ValueError as error:
            raise invalid_params(f"The answer does not fit the form: {error}") from None
        return answer if into is None else value

    async def visit(self, message: str, url: str, *, key: str | None = None) -> bool:
        """Ask the user to go to a page, for what must not pass through the client. Says whether they agreed to."""
        params = {"mode": "url", "message": message, "url": url}
        if not self._call.request.is_stateless:
            params["elicitationId"] = secrets.token_urlsafe(16)
        return _checked(ElicitResult, await self.ask(methods.ELICIT.name, params, key=key)).action == "accept"

    async def sample(
        self,
        messages: str | Sequence[SamplingMessage | Json],
        max_tokens: int = 1000,
        *,
        key: str | None = None,
        **members: Any,
    ) -> CreateMessageResult:
        """Ask the client's model. `members` go into the request under their wire names, such as `systemPrompt`."""
        if isinstance(messages, str):
            messages = [{"role": "user", "content": {"type": "text", "text": messages}}]
        params = {"messages": messages, "maxTokens": max_tokens} | members
        return _checked(CreateMessageResult, await self.ask(methods.SAMPLE.name, params, key=key))

    async def roots(self, *, key: str | None = None) -> list[Root]:
        """Ask for the folders that the server may work in."""
        roots = (await self.ask(methods.LIST_ROOTS.name, {}, key=key)).get("roots")
        return [_checked(Root, root) for root in (roots if isinstance(roots, list) else [None])]

    async def ask(self, method: str, params: Json, *, key: str | None = None) -> Json:
        """Any request for input, in its wire form. A client may send the answer to one with a `key` ahead."""
        if method not in methods.INPUTS:
            raise ConfigError(f"{method!r} is not a request for input. Use one of {', '.join(methods.INPUTS)}.")
        self._check_loop()
        return await self._call.ask(method, decode(encode(params)), key)


def _encoded(method: str, report: Json | None) -> bytes | None:
    """It does not raise, or a function would fail only for the clients that ask for its reports."""
    try:
        return encode(report, mends=True)
    except NotJsonError as error:
        logger.warning("A function's %s was not sent: %s", method, error)
        return None


def _send(request: Request, frame: bytes) -> None:
    if not request.is_over:
        request.output.send(frame, is_optional=True)


def _checked(kind: type[V], answer: Any) -> V:
    try:
        value = kind.from_dict(answer)
    except ValueError as error:
        raise invalid_params(f"The answer is malformed: {error}") from None
    if isinstance(value, ElicitResult) and value.action not in ("accept", "decline", "cancel"):
        raise invalid_params("The answer's action is not accept, decline or cancel")
    return value
