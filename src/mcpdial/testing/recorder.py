"""Records what passes through a real channel."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from .._rpc import Received
from .._wire import envelope, methods, names
from .._wire.codec import Frame, decode, dump
from .._wire.envelope import meta_of, own_id, params_of
from ..client.connection.request import ClientRequest
from ..errors import ConfigError, McpError, RequestTimeoutError, ServerError
from ..transports import new_channel
from ..transports.channel import Channel, ChannelPeer, Exchange, FailureKind
from ..transports.targets import AsgiApp, Http, Stdio, StrPath, Target, as_target, describe
from .masking import credentials_of, mask_recording
from .recording import FORMAT, LISTENING, Failure, Message, Recorded, Recording, request_of, save, without_volatile_meta

MAX_SIZE = 256 << 20
_FAILURES = {"AuthError", "InvalidMessageError", "ProtocolError", "ServerError"}


@contextmanager
def record(
    target: Target | AsgiApp | str, path: StrPath, *, secrets: Iterable[str] = (), keep: Iterable[str] = ()
) -> Iterator[Stdio | Http]:
    """Gives a target to use in place of this one. When the block ends without an error, its traffic is saved.

    `secrets` are masked besides those that are found, and the values in `keep` are not.
    """
    real, certain, kept = as_target(target), texts(secrets, "secrets"), texts(keep, "keep")
    # A server in this process is shared by its users as a process is.
    stand_in = copy(real) if isinstance(real, Stdio | Http) else Stdio(describe(real)[0])
    recorder = Recorder(stand_in)
    stand_in.channel_factory = partial(RecordingChannel, recorder, real)
    try:
        yield stand_in
    finally:
        recording, configured = recorder.stop()
    if recorder.size > MAX_SIZE:
        raise recorder.too_large()
    if not recording.requests:
        raise ConfigError(f"Nothing was recorded, so {path} was not written. Use the target that record() gives.")
    mask_recording(recording, configured, [*certain, *credentials_of(stand_in)], kept)
    save(recording, Path(path))


def texts(given: Iterable[str], name: str) -> set[str]:
    listed = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(each, str) for each in listed):
        raise ConfigError(f"{name} must hold only text.")
    return set(listed)


class Recorder:
    """What all the channels of one target add to. They may be on different loops."""

    def __init__(self, target: Stdio | Http) -> None:
        self.transport: Any = "http" if isinstance(target, Http) else "stdio-per-user" if target.per_user else "stdio"
        self.size = 0
        self.lock = threading.Lock()
        self.is_stopped = False
        self.requests: list[tuple[Recorded, bool]] = []
        """Each with whether it is kept even if it has no outcome."""
        self.secrets = set(target.secrets())

    def too_large(self) -> ConfigError:
        return ConfigError(f"The recording is over {MAX_SIZE >> 20} MiB, and is not saved. Record less in one file.")

    def stop(self) -> tuple[Recording, set[str]]:
        with self.lock:
            self.is_stopped = True
        requests = [each for each, is_kept in self.requests if is_kept or each.is_answered or each.failure]
        if any(each.method == methods.INITIALIZE.name and each.is_answered for each in requests):
            requests = [each for each in requests if not _died_opening(each)]
        return Recording(FORMAT, self.transport, requests), self.secrets


def _died_opening(request: Recorded) -> bool:
    """Some servers die of the probe, at once or only in the handshake. A replay goes straight to what worked."""
    is_opening = request.method in (methods.DISCOVER.name, methods.INITIALIZE.name)
    return is_opening and request.failure is not None and request.failure.kind == "EXITED"


class RecordingChannel(Channel):
    """Passes everything on to the real channel, except `is_listening`: a hub must list as it will in the replay."""

    def __init__(self, recorder: Recorder, target: Target, peer: ChannelPeer[Any], old_sse: bool) -> None:
        super().__init__(peer)
        self._recorder = recorder
        self._real = real = new_channel(target, peer, old_sse=old_sse)
        self.is_process, self.has_headers = real.is_process, real.has_headers
        self.has_request_streams = real.has_request_streams
        self._open: dict[int, tuple[ClientRequest, Recorded]] = {}
        self._questions: dict[Any, tuple[Message, int]] = {}
        """The unanswered ones by their ids, each with the key of the request that waits."""
        self._latest: Recorded | None = None
        """What messages go with while no request is under way."""
        peer.observers += (self._on_message,)

    def _note(self, size: int, step: Any, *args: Any) -> None:
        with (recorder := self._recorder).lock:
            if not recorder.is_stopped:
                recorder.size += size
                recorder.secrets.update(self.peer.secrets)  # before newer ones push them out
                if recorder.size <= MAX_SIZE:
                    step(*args)

    def send(self, exchange: Exchange) -> None:
        if exchange.method is methods.RESPONSE:
            self._note(len(exchange.frame), self._add_answer, decode(exchange.frame))
        elif not exchange.method.is_notification:
            self._note(len(exchange.frame), self._add_request, exchange)
            if self._recorder.size > MAX_SIZE:
                return exchange.fail(self._recorder.too_large())
        return self._real.send(exchange)

    def _add_request(self, request: ClientRequest) -> None:
        recorded, requests = request_of(request, self._recorder.transport), self._recorder.requests
        if is_listen := request.method is methods.LISTEN:
            recorded.subscription = len(requests) + 1
        # A silent probe, or a listing that the closing cut short, would only make a replay wait.
        requests.append((recorded, is_listen or not request.call.is_background))
        self._open[request.key], self._latest = (request, recorded), recorded

    def _add_answer(self, response: Any) -> None:
        question, key = self._questions.pop(response.pop("id"), (None, 0))
        if question is not None and key in self._open and not self._open[key][0].done:
            question.answer = {name: response[name] for name in ("result", "error") if name in response}

    def _on_message(self, received: Received) -> None:
        message = received.message
        if received.fault or envelope.is_response(message):
            return
        if message["method"] in methods.INPUTS if "id" in message else message["method"] != methods.CANCELLED.name:
            self._note(received.size, self._add_message, decode(dump(message)), received.origin)

    def _add_message(self, sent: Any, origin: ClientRequest | None) -> None:
        params, is_question = params_of(sent), "id" in sent
        message = Message(sent["method"], without_volatile_meta(params))
        own = self._open.get(origin.key if origin else own_id(meta_of(params).get(names.SUBSCRIPTION_ID)) or 0)
        if own and own[1].subscription:
            message.subscription = own[1].subscription
            if message.method != methods.ACKNOWLEDGED.name:  # an event goes with the request that may have caused it
                own = None
        waiting = [] if own else [each for each in self._open.values() if not (each[0].done or each[1].subscription)]
        if message.method == methods.PROGRESS.name:
            token = message.params.pop("progressToken", None)
            tokens = (token, own_id(token)) if token is not None else ()
            own = own or next((each for each in waiting if each[0].call.progress_token in tokens), None)
            if own is None:
                return
        if own is None and waiting:
            own = self._asker(waiting, params) if is_question else waiting[-1]
        if own is not None:
            request, recorded = own
            (recorded.after if request.done else recorded.before).append(message)
            if is_question:
                self._questions[sent["id"]] = message, request.key
        elif (latest := self._latest) is not None:
            (latest.after if latest.is_answered or latest.failure else latest.before).append(message)

    def _asker(self, waiting: list[tuple[ClientRequest, Recorded]], params: Any) -> tuple[ClientRequest, Recorded]:
        """On a shared stream nothing need say whose a question is. Then it is taken for the oldest idle call's."""
        task, busy = meta_of(params).get(names.RELATED_TASK), {key for _, key in self._questions.values()}
        task_id = task.get("taskId") if isinstance(task, dict) else None
        return max(
            waiting,
            key=lambda each: (
                each[0].method.interactive,
                each[1].params.get("taskId") == task_id,
                each[0].key not in busy,
            ),
        )

    def _add_outcome(self, exchange: Exchange) -> None:
        request, recorded = self._open.pop(exchange.key)
        error = request.error
        if error is None:
            recorded.result = decode(dump(request.result))
        elif isinstance(error, RequestTimeoutError) or self.peer.context.closing.is_set():  # type: ignore[attr-defined]
            return
        elif isinstance(error, ServerError) and request.response:
            recorded.error = decode(dump(request.response["error"]))
        if error is not None and (recorded.error is None or getattr(error, "status", None)):
            recorded.failure = self._failure(error, request.failure_kind)
        if recorded.subscription is None:
            self._latest = recorded

    def _failure(self, error: McpError, kind: FailureKind | None) -> Failure:
        name: Any = type(error).__name__
        text = "" if name == "ServerError" else error.args[0].partition("\n")[0].removeprefix(f"{self.peer.name}: ")
        failure = Failure(name if name in _FAILURES else "TransportError", text, kind and kind.name)  # type: ignore[arg-type]
        for field in ("status", "exit_code", "may_have_run"):
            setattr(failure, field, getattr(error, field, getattr(failure, field)))
        return failure

    def on_answered(self, exchange: Exchange) -> None:
        if exchange.key in self._open:
            self._note(exchange.size, self._add_outcome, exchange)
        self._real.on_answered(exchange)

    def abandon(self, exchange: Exchange) -> None:
        if exchange.key in self._open and exchange.error is not None:
            self._note(exchange.size, self._add_outcome, exchange)
        elif exchange.done:  # its caller has stopped waiting
            self._open.pop(exchange.key, None)
        self._real.abandon(exchange)

    async def stream_refusal(self) -> McpError | None:
        refusal = await self._real.stream_refusal()
        self._note(0, self._add_listening, refusal)
        return refusal

    def _add_listening(self, refusal: McpError | None) -> None:
        user = self._latest.user if self._latest and self._recorder.transport != "stdio" else None
        self._latest = recorded = Recorded(LISTENING, self.peer.version, user)
        if refusal is None:
            recorded.result = {}
        else:
            recorded.failure = self._failure(refusal, None)
        self._recorder.requests.append((recorded, True))

    async def open(self) -> None:
        await self._real.open()

    async def start_session(self) -> None:
        await self._real.start_session()

    async def close(self) -> None:
        await self._real.close()

    def diagnostics(self) -> str:
        return self._real.diagnostics()

    def as_crash(self, error: McpError) -> Any:
        return self._real.as_crash(error)

    def keep_noise(self, frame: Frame) -> Frame:
        return self._real.keep_noise(frame)

    def fail_all(self, error: Any, failure_kind: FailureKind | None = None) -> None:
        self._real.fail_all(error, failure_kind)
