"""Takes the credentials out of a recording, and leaves it fit to be replayed.

Each gets a numbered placeholder, the same wherever it stands. The file has nothing that is derived from it.
"""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import takewhile
from typing import Any
from urllib.parse import unquote, urlsplit

from .._secrets import Secrets, is_plain, spellings
from .._wire import methods
from .._wire.codec import Json, dump
from ..transports.targets import Http, Stdio
from .credentials import credentials_in, digits_of, is_base64, is_credential, looks_random
from .recording import Recorded, Recording

_DATA = {"arguments", "structuredContent", "data", "default", "examples"}
_PROSE = {"description", "title"}
_KEYWORDS = {"method", "type", "role", "status", "resultType", "action", "level", "mode", "mimeType", "name"}
_WORDS = re.compile(r"[A-Za-z_-]+")
_CONSTRAINT = re.compile(rb'"(?:pattern\w*|format|m..Length|\w*[Mm]..imum|multipleOf|enum|const)"')
# Shorter credentials are masked only where their name gives them away.
MIN_LENGTH = 4


def credentials_of(target: Stdio | Http) -> Iterator[str]:
    """Those that a target and the environment are sure to hold, and that `Secrets` may take for plain words."""
    settings = target.env if isinstance(target, Stdio) else target.headers
    yield from (value for name, value in settings.items() if value and is_credential(name, value))
    for name, value in os.environ.items():
        is_key = name.upper().endswith("_KEY") and looks_random(value)
        if is_key or (is_credential(name, value) and not is_plain(value)):
            yield value
    for word in target.args if isinstance(target, Stdio) else [target.url]:
        yield from credentials_in(word)
        with suppress(ValueError):
            parts = urlsplit(word).path.split("/") if "://" in word else [word.rpartition("=")[2]]
            yield from (unquote(part) for part in parts if looks_random(part) and "." not in part)


class Masker:
    """`configured` values may be secret, and `certain` ones are. More are found in the `payloads`."""

    def __init__(
        self, payloads: list[Any], configured: Iterable[str], certain: Iterable[str], keep: Collection[str] = ()
    ) -> None:
        self._keep = keep
        self._numbers: dict[str, int] = {}
        sure = {form for value in {*certain, *credentials_in(payloads)} - {*keep} for form in spellings(value)}
        possible = Secrets(value for value in configured if value not in keep).spellings()
        vocabulary = "\0".join(set(_vocabulary(payloads)))

        def is_masked(text: str) -> bool:
            """A word that the server's own names and schemas are made of is no secret, and a replay needs it."""
            may_be_word = not looks_random(text) and (text not in sure or _WORDS.fullmatch(text))
            return len(text) >= MIN_LENGTH and text not in keep and not (may_be_word and text in vocabulary)

        self._masked = set(filter(is_masked, sure | possible))
        self._pattern = re.compile(_any_of(list(self._masked)) if self._masked else "(?!)")

    def _placeholder(self, secret: str, *, is_number: bool = False) -> str:
        return f"__SECRET_{self._numbers.setdefault(secret, len(self._numbers) + 1)}{'_NUMBER' * is_number}__"

    def _replace(self, found: re.Match[str]) -> str:
        text, start, end = found.string, *found.span()
        is_in_word = text[start - 1 : start].isalnum() or text[end : end + 1].isalnum()
        if is_in_word and is_plain(found[0]):
            return found[0]
        return self._placeholder(found[0], is_number=found[0].isdigit() and found[0] != text)  # the text may be JSON

    def mask(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._pattern.sub(self._replace, value)
        if isinstance(value, list):
            return [self.mask(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(name): self._mask_member(value, name) for name in value}
        return (
            self._placeholder(digits, is_number=True)
            if (digits := digits_of(value)) and digits in self._masked
            else value
        )

    def _mask_member(self, holder: Json, name: str) -> Any:
        value = holder[name]
        if is_credential(name, value) and value not in self._keep:
            return self._placeholder(value)
        if not is_base64(holder, name):
            return self.mask(value)
        if (text := _blob_text(holder, name)) is not None and (masked := self.mask(text)) != text:
            return base64.b64encode(masked.encode()).decode()
        return value


def _blob_text(holder: Json, name: str) -> str | None:
    with suppress(ValueError):
        return base64.b64decode(holder[name], validate=True).decode() if name == "blob" else None
    return None


def blob_texts(value: Any) -> list[str | None]:
    return [_blob_text(each, "blob") for each in _holders(value) if "blob" in each and is_base64(each, "blob")]


def _any_of(texts: list[str], depth: int = 0) -> str:
    """A pattern that prefers the longest. It branches by character, so thousands cost little more than ten."""
    if len(texts) < 8 or depth > 20:
        return "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    common = "".join(each[0] for each in takewhile(lambda column: len(set(column)) == 1, zip(*texts, strict=False)))
    groups = defaultdict(list)
    for text in texts:
        groups[text[len(common) : len(common) + 1]].append(text[len(common) + 1 :])
    branches = (f"{re.escape(first)}(?:{_any_of(groups[first], depth + 1)})" for first in sorted(groups, reverse=True))
    return f"{re.escape(common)}(?:{'|'.join(branches)})"


def _vocabulary(value: Any, *, is_schema: bool = False, is_keyword: bool = False) -> Iterator[str]:
    if isinstance(value, str) and (is_schema or is_keyword):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _vocabulary(item, is_schema=is_schema)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield name
            if not _is_data(value, name):
                yield from _vocabulary(item, is_schema=is_schema or "Schema" in name, is_keyword=name in _KEYWORDS)


def _is_data(holder: Json, name: str) -> bool:
    """A resource's name and the answers in a form are a person's, and not the server's own words."""
    is_persons = (name == "name" and "uri" in holder) or (name == "content" and "action" in holder)
    return is_persons or name in _DATA or (name in _PROSE and isinstance(holder[name], str))


def _holders(value: Any) -> Iterator[Json]:
    """Every object in a value."""
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _holders(item)


def mask_recording(
    recording: Recording, configured: Iterable[str], certain: Iterable[str], keep: Collection[str]
) -> None:
    requests = recording.requests
    _number_cursors_and_states(requests)
    messages = [message for each in requests for message in (*each.before, *each.after)]
    fields: list[tuple[Any, str]] = [
        *((each, name) for each in requests for name in ("user", "params", "result", "error")),
        *((each.failure, "message") for each in requests if each.failure),
        *((each, name) for each in messages for name in ("params", "answer")),
    ]
    payloads = [getattr(*field) for field in fields]
    masker = Masker([payloads, blob_texts(payloads)], configured, certain, keep)
    for field, payload in zip(fields, payloads, strict=True):
        setattr(*field, masker.mask(payload))
    _loosen_schemas(requests)
    _renew_digests(requests)


def _number_cursors_and_states(requests: list[Recorded]) -> None:
    """A cursor or a request's state may hold anything that the server was sent. The client only gives it back.

    Rounds that are alike get one state, so that the answer, and not the order of the calls, picks the next round.
    """
    cursors: dict[str, str] = {}
    states: dict[str, str] = {}
    rounds: dict[bytes, str] = {}
    for each in requests:
        for name, aliases in (("cursor", cursors), ("requestState", states)):
            if isinstance(value := each.params.get(name), str):
                each.params[name] = aliases.get(value, value)
        result = each.result if isinstance(each.result, dict) else {}
        if isinstance(cursor := result.get("nextCursor"), str) and cursor:
            result["nextCursor"] = cursors.setdefault(cursor, f"cursor-{len(cursors) + 1}")
        if isinstance(state := result.get("requestState"), str):
            alike = dump([each.method, each.params, result.get("inputRequests")])
            result["requestState"] = states[state] = rounds.setdefault(alike, f"state-{len(rounds) + 1}")


def _renew_digests(requests: list[Recorded]) -> None:
    """The client would refuse a skill's masked file, and the old digest is something to guess the secret from."""
    read = [each.result for each in requests if each.method == methods.READ_RESOURCE.name]
    texts = ((each.get("uri"), text) for each in _holders(read) for text in (each.get("text"), *blob_texts(each)))
    masked = {
        str(uri): text.encode(errors="replace") for uri, text in texts if isinstance(text, str) and "__SECRET_" in text
    }
    for entry in _holders([each.result for each in requests if each.method.startswith("skills/")]):
        if "digest" in entry and (data := masked.get(str(entry.get("uri")))):
            entry.update(digest=f"sha256:{sha256(data).hexdigest()}", size=len(data))


def _loosen_schemas(requests: list[Recorded]) -> None:
    """A placeholder need not fit the pattern or the length that a tool promises, and the client would refuse it."""
    members: dict[Any, set[str]] = defaultdict(set)
    """By tool. A task's result does not name its tool, and is under None."""
    for each in requests:
        outer = each.result if isinstance(each.result, dict) else {}
        result = outer.get("result") if each.method == methods.GET_TASK.name else outer
        if isinstance(result, dict):
            content = result.get("structuredContent")
            content = content if isinstance(content, dict) else {"": content}  # a list or a text is masked as a whole
            masked = (name for name in content if b"__SECRET_" in dump([name, content[name]]))
            members[each.params.get("name") if each.method == methods.CALL_TOOL.name else None].update(masked)
    listed = (each.result for each in requests if each.method == methods.LIST_TOOLS.name)
    for tool in (each for each in _holders(list(listed)) if isinstance(each.get("outputSchema"), dict)):
        schema, own = tool["outputSchema"], members[str(tool.get("name"))]
        properties = schema["properties"] if isinstance(schema.get("properties"), dict) else {}
        if not _CONSTRAINT.search(dump(schema)):
            continue
        if own - properties.keys():
            tool["outputSchema"] = {"type": schema["type"]} if "type" in schema else {}
        properties.update({name: {} for name in own | members[None] if name in properties})
