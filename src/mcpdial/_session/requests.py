"""Takes one request to its final result: through retries, rounds of input, and the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any, TypeVar

from .._wire import names
from .._wire.codec import Json, plain
from .._wire.envelope import params_of
from .._wire.methods import Method
from ..errors import ProtocolError, RequestTimeoutError, ServerError, TransportError
from ..types import PendingInput, Value
from . import inputs, telemetry
from .cache import Cache, key_of
from .flight import Flight, result_type
from .link import Link
from .options import Call
from .retries import Retries
from .scope import Scope

V = TypeVar("V", bound=Value)

MAX_INPUT_ROUNDS = 16
_ROUND_MEMBERS = ("inputResponses", "requestState")


class Deferred(Exception):
    """Ends a call whose caller answers the pending input itself."""

    def __init__(self, pending: PendingInput) -> None:
        self.pending = pending


@contextmanager
def _between_rounds(has_begun: bool) -> Iterator[None]:
    """A tool that has asked for input may have done part of its work."""
    try:
        yield
    except (TransportError, RequestTimeoutError) as error:
        error.may_have_run |= has_begun
        raise


class Requests:
    def __init__(self, scope: Scope, link: Link, cache: Cache) -> None:
        self._scope = scope
        self._link = link
        self._cache = cache

    async def result(self, method: Method, params: Json | None, call: Call) -> Any:
        """The result as it is on the wire: a dict, or None if the method needs none and the answer was empty."""
        if not method.cacheable or (params and any(member in params for member in _ROUND_MEMBERS)):
            return (await self.send(method, params, call)).result
        return (await self.cached(method, params, call))[0]

    async def cached(self, method: Method, params: Json | None, call: Call) -> tuple[Json, int]:
        """A cacheable result and its size."""
        era = await self._link.ready(call)
        key = key_of(method, params, call)
        if not call.fresh and (hit := await self._cache.get(key, era.connection.channel)):
            return hit
        generation = self._cache.generation
        flight = await self.send(method, params, call)
        sent = params_of(flight.message)
        if generation == self._cache.generation and not any(member in sent for member in _ROUND_MEMBERS):
            self._cache.put(key, flight)
        return flight.result, flight.size

    def typed(self, kind: type[V], method: Method, result: Any) -> V:
        try:
            return kind.from_dict(result)
        except ValueError as error:
            raise ProtocolError(f"{self._scope.name}: the result of {method.name} is malformed: {error}") from None

    async def send(self, method: Method, params: Json | None, call: Call, *, is_traced: bool = False) -> Flight:
        """The flight that brought the final answer."""
        if not is_traced and telemetry.is_set_up():
            return await self._send_in_span(method, params, call)
        link, retries, rounds = self._link, None, 0
        while True:
            era = link.era
            if era is None or link.lost_state is not None:
                with _between_rounds(call.round is not None):
                    era = await link.ready(call)
            era.check(method)
            flight = await era.connection.finish(era.connection.start(era, method, params, call))
            if flight.error is None:
                if not call.is_background:
                    link.crashes = 0
                if result_type(flight, self._scope) != "input_required":
                    return flight
                params, retries = (await self._answer_round(method, params or {}, flight.result, call, rounds), None)
            elif not await self._visit_urls(flight, rounds):
                retries = retries or Retries(self._scope, link)
                await retries.prepare(era, flight)
                continue
            call.round, rounds = params, rounds + 1

    async def _send_in_span(self, method: Method, params: Json | None, call: Call) -> Flight:
        era = self._link.last_era
        deferred = None
        with telemetry.span(method.name, params, call, era.version if era else None) as fail:
            try:
                flight = await self.send(method, params, call, is_traced=True)
                if flight.result and flight.result.get("isError") is True:
                    fail("tool_error")
                return flight
            except Deferred as stop:  # not a failure
                deferred = stop
        raise deferred

    async def _answer_round(self, method: Method, params: Json, result: Json, call: Call, rounds: int) -> Json:
        """The parameters for the next round."""
        where = f"{self._scope.name}: {method.name}"
        asked, state = result.get("inputRequests") or {}, result.get("requestState")
        if rounds >= MAX_INPUT_ROUNDS:
            raise ProtocolError(f"{where} still asks for input after {MAX_INPUT_ROUNDS} rounds.")
        if not asked:
            if state is None:
                raise ProtocolError(f"{where} says that it needs input, but asks for none.")
            with _between_rounds(True):
                await self._scope.sleep(min(0.01 * 2**rounds, 0.25, max(call.ceiling - monotonic(), 0)))
        answers, deferred = await self.answer(asked, call)
        params = {key: value for key, value in params.items() if key not in _ROUND_MEMBERS}
        if answers:
            params["inputResponses"] = answers
        if state is not None:
            params["requestState"] = state
        if deferred:
            defer = list(call.defer)
            raise Deferred(PendingInput(method=method.name, params=plain(params), defer=defer, input_requests=deferred))
        return params

    async def answer(self, asked: Any, call: Call) -> tuple[Json, Json]:
        """The handlers' answers to a map of input requests, and the requests that the caller has deferred."""
        scope, era = self._scope, self._link.last_era
        if not (isinstance(asked, dict) and all(isinstance(request, dict) for request in asked.values())):
            raise ProtocolError(f"{scope.name}: the server's inputRequests are malformed.")
        # All are checked first, so that nobody fills in a form for a call that must fail.
        read = {
            key: inputs.read_request(
                scope, each.get("method"), params_of(each), era.server_info if era else None, call.defer
            )
            for key, each in asked.items()
        }
        answers, deferred = {}, {}
        for key, (kind, params) in read.items():
            if kind in call.defer:
                deferred[key] = {"method": asked[key]["method"], "params": params.to_dict()}
            else:
                answers[key] = await inputs.ask_handler(scope, kind, params, call)
        return answers, deferred

    async def _visit_urls(self, flight: Flight, rounds: int) -> bool:
        """2025-11-25 refuses a request until the user has been to a URL. Says whether they now have."""
        error = flight.error
        if not (isinstance(error, ServerError) and error.code == names.URL_ELICITATION_REQUIRED):
            return False
        listed = flight.error_data.get("elicitations") if isinstance(flight.error_data, dict) else None
        if not (isinstance(listed, list) and listed) or rounds >= MAX_INPUT_ROUNDS:
            return False
        if not (self._scope.settings.url_elicitation and self._scope.settings.on_elicitation):
            return False
        asked = {str(n): {"method": "elicitation/create", "params": each} for n, each in enumerate(listed)}
        answers, _ = await self.answer(asked, flight.call)
        return all(answer["action"] == "accept" for answer in answers.values())
