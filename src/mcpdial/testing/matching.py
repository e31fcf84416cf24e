"""Finds the recorded request that answers a live one."""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .._secrets import MASK
from .._wire import methods
from .._wire.codec import Json, dump
from ..errors import McpError, printable
from .masking import Masker
from .placeholders import NUMBER_PLACEHOLDER, PLACEHOLDER, Bindings, fits, secret_of, unbound
from .recording import LISTENING, Recorded

MAX_SHOWN = 600


class NotRecordedError(McpError):
    """A replay was asked for something that its recording does not have."""


def _is_repeatable(method: str) -> bool:
    return method in (methods.INITIALIZE.name, LISTENING) or methods.named(method).repeatable


class _Series:
    """The places of the recorded requests that are alike, and how many of them have been used."""

    def __init__(self, pattern: Json) -> None:
        self.pattern = pattern
        self.places: list[int] = []
        self.used = 0


class Matcher:
    """The state of one replay, which all its clients share."""

    def __init__(self, requests: list[Recorded], ignored: Collection[str]) -> None:
        self.requests, self._ignored = requests, ignored
        self._lock = threading.Lock()
        self._series: dict[str, _Series] = {}
        self._masked: dict[str, dict[str, _Series]] = defaultdict(dict)
        """By method, those with placeholders. The ones that have yet to match come first."""
        self._public: dict[str, int] = {}
        self._bound: Bindings = {}
        """What the program has sent in the place of each placeholder."""
        self._has_numbers = b"_NUMBER__" in dump(requests)
        # For each request: 0 if it changes nothing, 1 if it may and has not been replayed, 2 if it has.
        self._changes = bytearray(not _is_repeatable(each.method) for each in requests)
        for place, each in enumerate(requests):
            if (key := _key(pattern := self._pattern(each))) not in self._series:
                self._series[key] = _Series(pattern)
                if PLACEHOLDER.search(key):
                    self._masked[each.method][key] = self._series[key]
            self._series[key].places.append(place)
            if isinstance(each.result, dict) and each.result.get("cacheScope") == "public":
                self._public.setdefault(_key(pattern | {"user": None}), place)

    def _pattern(self, request: Recorded) -> Json:
        version = None if request.method == methods.INITIALIZE.name else request.version  # the server chooses it
        # To ignore an argument called `name` is not to take one tool for another.
        params = self._comparable(request.params) | {key: each for key, each in request.params.items() if key == "name"}
        return {"method": request.method, "version": version, "user": request.user, "params": params}

    def _comparable(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._comparable(item) for name, item in value.items() if name not in self._ignored}
        if isinstance(value, list):
            return [self._comparable(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def _series_of(self, asked: Json) -> _Series | None:
        if series := self._series.get(key := _key(asked)):
            return series
        masked = self._masked[asked["method"]]
        for own_key, series in masked.items():
            if self._bind(series.pattern, asked):
                masked[own_key] = masked.pop(own_key)
                self._series[key] = series
                return series
        return None

    def _bind(self, pattern: Any, value: Any) -> bool:
        added: Bindings = {}
        if is_match := fits(pattern, value, self._bound, added):
            self._bound.update(added)
        return is_match

    def take(self, request: Recorded) -> tuple[int, bool] | None:
        """The place of its answer, and whether that is used for the first time."""
        asked = self._pattern(request)
        with self._lock:
            if (series := self._series_of(asked)) is None:
                place = self._public.get(_key(asked | {"user": None}))  # a cache may have served it in the recording
                return None if place is None else (place, False)
            used = series.used
            if _is_repeatable(request.method):
                series.used = self._advance(series, is_poll=request.method == methods.GET_TASK.name)
            elif used == len(series.places):
                return None
            else:
                self._changes[series.places[used]] = 2
                series.used += 1
            return series.places[series.used - 1], series.used > used

    def _advance(self, series: _Series, *, is_poll: bool) -> int:
        """Caches make a program read more or less often than it did. So a read follows the calls, not a count."""
        places, used = series.places, series.used

        def has_between(state: int, nth: int) -> bool:
            return self._changes.find(state, places[nth - 1], places[nth]) >= 0

        if used == len(places) or is_poll:
            return min(used + 1, len(places))
        is_early = used and has_between(1, used) and not has_between(2, used)
        if is_early and self.requests[places[used - 1]].is_answered:
            return used
        # Up to the first call that has yet to be replayed, whatever was read before a replayed one is out of date.
        start = places[max(used - 1, 0)]
        end = self._changes.find(1, start)
        last_change = self._changes.rfind(2, start, end if end >= 0 else None)
        while used + 1 < len(places) and places[used] < last_change and not has_between(1, used + 1):
            used += 1
        return used + 1

    def follow(self, place: int, nth: int, answer: Json) -> int | None:
        """The place of a request like this one at which the client so answered the server's `nth` message."""
        current = self.requests[place]

        def has_answer(other: Recorded) -> bool:
            return (
                other.before[:nth] == current.before[:nth]
                and [each.params for each in other.before[nth : nth + 1]] == [current.before[nth].params]
                and self._bind(self._comparable(other.before[nth].answer), self._comparable(answer))
            )

        with self._lock:
            if has_answer(current):
                return place
            series = self._series[_key(self._pattern(current))]
            places, used = series.places, series.used
            other = next((each for each in places[used:] + places[:used] if has_answer(self.requests[each])), None)
            if other is not None and not _is_repeatable(current.method):
                mine, theirs = places.index(place), places.index(other)
                places[mine], places[theirs] = other, place
                self._changes[place], self._changes[other] = self._changes[other], self._changes[place]
            return other

    def unmasked(self, value: Any) -> Any:
        """With the program's own values for the placeholders, where it has sent some."""
        if not (self._bound or self._has_numbers):
            return value
        if isinstance(value, dict):
            return {self.unmasked(name): self.unmasked(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.unmasked(item) for item in value]
        if not isinstance(value, str):
            return value
        text = PLACEHOLDER.sub(self._bound_text, value)
        if NUMBER_PLACEHOLDER.fullmatch(value):
            return int(text if re.fullmatch(r"-?[0-9]{1,100}", text) else unbound(value))
        return text

    def _bound_text(self, found: re.Match[str]) -> str:
        return text if isinstance(text := self._bound.get(secret_of(found[0])), str) else unbound(found[0])

    def not_recorded(self, name: str, request: Recorded, secrets: Iterable[str]) -> NotRecordedError:
        asked = self._pattern(request)
        with self._lock:
            used_up, candidates = self._series_of(asked), list(self._series.values())
        if used_up is not None:
            times = "once" if len(used_up.places) == 1 else f"{len(used_up.places)} times"
            error = NotRecordedError(f"{name}: this {request.method} was recorded {times}, and is asked for again.")
            error.with_hint("To start over, make a new replay().")
            return error.with_details(f"Asked: {_line(used_up.pattern)}")
        leaves = dict(_leaves(asked))

        def nearness(series: _Series) -> tuple[bool, bool, float]:
            pattern = series.pattern
            same_name = all(pattern["params"].get(key) == asked["params"].get(key) for key in ("name", "uri"))
            return pattern["method"] == request.method, same_name, _likeness(leaves, dict(_leaves(pattern)))

        nearest = max(candidates, key=nearness).pattern if candidates else None
        return self.mismatch(f"{name}: this {request.method} was not recorded.", asked, nearest, secrets)

    def mismatch(self, text: str, asked: Any, nearest: Any, secrets: Iterable[str]) -> NotRecordedError:
        error = NotRecordedError(text).with_hint("If it is meant, record again.")
        ours, theirs = dict(_leaves(asked)), dict(_leaves(nearest))
        hidden = [value for value in self._bound.values() if isinstance(value, str)]
        for path, value in ours.items():
            if type(value) in (str, int) and PLACEHOLDER.search(str(theirs.get(path))):
                hidden.append(str(value))
        masked = Masker([asked], secrets, hidden).mask(asked)
        error.with_details(f"Asked:   {PLACEHOLDER.sub(MASK, _line(masked))}")
        if nearest is not None:
            error.with_details(f"Nearest: {_line(nearest)}")
            paths = [
                path
                for path in dict(_leaves(masked)) | theirs
                if path not in ours or path not in theirs or not fits(theirs[path], ours[path], self._bound, {})
            ]
            error.with_details(f"They differ in: {printable(', '.join(paths), MAX_SHOWN)}")
        return error


def _key(pattern: Json) -> str:
    return json.dumps(pattern, sort_keys=True)


def _line(pattern: Json) -> str:
    shown = {name: value for name, value in pattern.items() if value and name != "version"}
    return printable(json.dumps(shown, ensure_ascii=False), MAX_SHOWN)


def _leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{path}.{name}" if path else str(name))
    elif value != {}:
        yield path, value


def _likeness(ours: Json, theirs: Json) -> float:
    """Each value that both have counts by the share of its pairs of characters that are the same."""

    def pairs(value: Any) -> set[str]:
        text = repr(value)[:200]
        return {text[n : n + 2] for n in range(len(text))}

    shared = [(pairs(ours[path]), pairs(theirs[path])) for path in ours.keys() & theirs.keys()]
    return sum(len(one & other) / len(one | other) for one, other in shared) / len(ours.keys() | theirs.keys())
