"""A target that answers from a recording."""

import asyncio
import itertools
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, cast

from msgspec import UNSET

from .. import errors
from .._wire import envelope, methods, names, versions
from .._wire.codec import Json, decode, dump
from ..client.connection.request import ClientRequest
from ..errors import McpError, printable
from ..transports.channel import ChannelPeer, Exchange, FailureKind, TaskChannel
from ..transports.targets import Http, Stdio, StrPath
from .matching import Matcher
from .recorder import texts
from .recording import LISTENING, Failure, Message, Recorded, load, request_of


class _Named:
    file_name: str

    def __str__(self) -> str:
        return printable(self.file_name, 200)


class HttpReplay(_Named, Http):
    """Its users are apart, and may have credentials, which are not looked at."""


class StdioReplay(_Named, Stdio):
    """It starts no process."""


def replay(path: StrPath, *, ignore: Iterable[str] = ()) -> Stdio | Http:
    """A target that answers as the recorded server did. Members of parameters named in `ignore` are not compared."""
    recording = load(path := Path(path))
    transport = recording.transport
    target: HttpReplay | StdioReplay = (
        HttpReplay("http://replay.invalid") if transport == "http" else StdioReplay(path, per_user=transport != "stdio")
    )
    target.file_name = path.name
    target.channel_factory = partial(ReplayChannel, Matcher(recording.requests, texts(ignore, "ignore")), transport)
    return target


class ReplayChannel(TaskChannel):
    """Plays each request's messages at once, and waits only for the client's answers."""

    def __init__(self, matcher: Matcher, transport: str, peer: ChannelPeer[Any], old_sse: bool) -> None:
        super().__init__(peer)
        self._matcher, self._transport = matcher, transport
        self.has_headers, self.is_process = transport == "http", transport != "http"
        self.has_request_streams = self.has_headers and not old_sse
        self._ids = itertools.count(1)
        self._answers: dict[Any, asyncio.Future[Json]] = {}
        self._subscriptions: dict[int | None, Exchange] = {}
        self._after_handshake: list[Message] = []
        self._user: str | None = None

    async def open(self) -> None:
        pass

    async def transmit(self, exchange: Exchange) -> None:
        exchange.sent = True
        if not exchange.method.is_notification:
            return await self._answer(cast(ClientRequest, exchange))
        if exchange.method is methods.RESPONSE and (waiting := self._answers.get(exchange.message["id"])):
            response = decode(exchange.frame)
            waiting.set_result({name: response[name] for name in ("result", "error") if name in response})
        return exchange.succeed()

    async def _answer(self, request: ClientRequest) -> None:
        asked, matcher = request_of(request, self._transport), self._matcher
        self._user = asked.user if self._transport != "stdio" else None
        if (found := matcher.take(asked)) is None:
            return self._refuse(request, asked)
        place, is_first = found
        recorded = matcher.requests[place]
        if request.method is methods.LISTEN:
            self._subscriptions[recorded.subscription] = request
        for nth in itertools.count():
            if nth >= len(recorded.before):  # an answer may have chosen another recorded request
                break
            message = recorded.before[nth]
            if message.answer is not None:
                place = await self._ask(request, place, nth)
                recorded = matcher.requests[place]
            # An event that came again with each repeat could set off the next one, without end.
            elif is_first or message.method in (methods.ACKNOWLEDGED.name, methods.PROGRESS.name):
                self._deliver(message, request)
                await asyncio.sleep(0)
        self._finish(request, recorded)
        after = recorded.after if is_first else []
        if request.method is methods.INITIALIZE:
            self._after_handshake = after
        else:
            self._deliver_all(after)
        return None

    async def _ask(self, request: ClientRequest, place: int, nth: int) -> int:
        question = self._matcher.requests[place].before[nth]
        self._answers[question_id := next(self._ids)] = waiting = asyncio.get_running_loop().create_future()
        try:
            self._deliver(question, request, question_id)
            answer = await waiting
        finally:
            del self._answers[question_id]
        if (followed := self._matcher.follow(place, nth, answer)) is None:
            text = f"{self.peer.name}: this answer to {question.method} was not recorded."
            raise self._matcher.mismatch(text, answer, question.answer, self.peer.secrets)
        return followed

    def _deliver_all(self, messages: list[Message]) -> None:
        for message in messages:
            self._deliver(message)

    def _deliver(self, message: Message, request: ClientRequest | None = None, question_id: int | None = None) -> None:
        params, origin = self._matcher.unmasked(message.params), request if self.has_request_streams else None
        stream: Exchange | None = origin
        if message.subscription is not None:
            if (stream := self._subscriptions.get(message.subscription)) is None or stream.done:
                return
            params = params | {"_meta": envelope.meta_of(params) | {names.SUBSCRIPTION_ID: stream.key}}
        elif message.method == methods.PROGRESS.name:
            params = params | {"progressToken": request and request.call.progress_token}
        elif message.method in methods.INPUTS:
            question_id = question_id or next(self._ids)
        self.peer.receive(dump(envelope.request(question_id, message.method, params)), stream)

    def _finish(self, request: ClientRequest, recorded: Recorded) -> None:
        """With no outcome the server stays silent, as it did."""
        response: Json = {"jsonrpc": "2.0", "id": request.key}
        result, error = map(self._matcher.unmasked, (recorded.result, recorded.error))
        if (failure := recorded.failure) is not None:
            request.response = error and response | {"error": error}
            cause = self.peer.server_error(recorded.method, error, failure.status) if error else self._error(failure)
            if failure.kind == "EXITED" and isinstance(cause, errors.TransportError) and not recorded.subscription:
                self.lose(cause, FailureKind.EXITED)  # so that the client starts again, as it did
            request.fail(cause, FailureKind[failure.kind] if failure.kind else None)
        elif error is not None:
            self.peer.receive(dump(response | {"error": error}), request)
        elif result is not UNSET:
            is_poll = recorded.method == methods.GET_TASK.name and versions.is_stateless(recorded.version)
            if isinstance(result, dict) and (is_poll or result.get("resultType") == "task"):
                result = result | {"pollIntervalMs": 0}  # or the replay would take as long as the task did
            self.peer.receive(dump(response | {"result": result}), request)

    def _error(self, failure: Failure) -> McpError:
        text = f"{self.peer.name}: {printable(failure.message)}"
        if failure.type == "AuthError":
            return errors.AuthError(text, status=failure.status)
        if failure.type == "InvalidMessageError":
            return errors.InvalidMessageError(text)
        if failure.type == "ProtocolError":
            return errors.ProtocolError(text)
        return errors.TransportError(
            text,
            may_have_run=failure.may_have_run,
            exit_code=failure.exit_code,
            stderr="" if failure.kind == "EXITED" else None,
            status=failure.status,
            retry_after=0 if failure.kind == "BUSY" else None,
        )

    def _refuse(self, request: ClientRequest, asked: Recorded) -> None:
        """A client that opens in another era than the recording's is told the version, as a server would."""
        requests = self._matcher.requests
        spoken = sorted({each.version for each in requests if each.result is not UNSET})
        if request.method in (methods.DISCOVER, methods.INITIALIZE) and spoken and asked.version not in spoken:
            refusal = envelope.error_response(
                request.key, names.UNSUPPORTED_VERSION, "Unsupported protocol version", {"supported": spoken}
            )
            self.peer.receive(dump(refusal), request)
        else:
            request.fail(self._matcher.not_recorded(self.peer.name, asked, self.peer.secrets))

    async def start_session(self) -> None:
        self._deliver_all(self._after_handshake)

    async def stream_refusal(self) -> McpError | None:
        if (found := self._matcher.take(Recorded(LISTENING, self.peer.version, self._user))) is None:
            return None
        recorded = self._matcher.requests[found[0]]
        asyncio.get_running_loop().call_soon(self._deliver_all, recorded.after if found[1] else [])
        return self._error(recorded.failure) if recorded.failure else None
