"""Finds the credentials in JSON values, by their names and their shapes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from .._secrets import is_plain
from .._wire.codec import NotJsonError, decode

_PASSWORD = r"passw(?:or)?d|passphrase|secret"
_OTHER = r"token|(?:api|access|secret|private|auth|signing|license)[-_]?key|authorization|cookie|credentials?"
_PASSWORD_NAME = re.compile(rf"(?:{_PASSWORD}|[-_]pwd)$", re.IGNORECASE)
_NAME = re.compile(rf"(?:{_PASSWORD}|{_OTHER}|(?<![a-z])(?:pat|pass|auth|jwt))$", re.IGNORECASE)
_CODE_NAME = re.compile(r"(?<![a-z])(?:pin|otp|passcode)$", re.IGNORECASE)

_BARE = r"""[^\s"'\\,;&<>(){}\[\]]"""
# Searched for in lower case, which is several times as fast as ignoring the case.
_ASSIGNMENT = re.compile(
    rf"""(?:{_PASSWORD}|{_OTHER}|[_;](?:pass|pwd|pat)|\?key|&key|sig|signature)\\?["']?( ?[=:] ?)(\\?["'])?"""
    # A value in quotes goes on to the closing one.
    rf"(?:bearer |basic |token )?((?={_BARE})(?:(?!\2)\\?.){{6,200}}+(?=\2)|{_BARE}{{6,}}+)([(\[])?"
)
# With the same groups. A person's password may have `&` or `;`, which end it only before the next field.
_PASSWORD_WITH_SEPARATORS = re.compile(
    rf"(?:{_PASSWORD}|[_;](?:pass|pwd))( ?[=:] ?)()"
    rf"({_BARE}{{1,200}}+(?:[&;]{{1,9}}+(?!amp;|(?:(?<=;)\w++ )?[\w.-]++=){_BARE}{{1,200}}+){{1,9}}+)"
    r"([(\[])?"
)
_SHAPE = re.compile(
    r"(eyJ(?<![\w-]eyJ)[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|sk-(?<![\w-]sk-)[\w-]{20,}|sk_(?:live|test)_\w{10,}|xox[a-z]-[\w-]{10,}|A[KS]IA[A-Z\d]{16}|AIza[\w-]{35}"
    r"|hf_[A-Za-z]{30,})|Bearer ((?=[A-Za-z_.-]*+\d)[\w.~+/=-]{8,})"
    # A URL's password may have an `@`. But after a host or a port, an `@` may be that of the next field's address.
    r"""|://[\w.%+~@$!-]*+:(?!\d++[,;|'<>?#)\]\\])([^\s/"@]++(?:@[\w!#$%*.^-]*+(?=@))*+)@"""
    r"|BEGIN (?:\w++ )?PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+(?:[\w-]++: [^\r\n\\]*+(?:\s|\\[rn])*+)*+"
    r"((?:[A-Za-z\d+/=]++(?:\s|\\[rn])*+){1,400}+)"
)
_ASCII_LOWER = {code: code + 32 for code in range(ord("A"), ord("Z") + 1)}


def digits_of(value: Any) -> str | None:
    """Of a whole number that is long enough to be a secret."""
    return str(int(value)) if type(value) in (int, float) and value >= 1000 and value == int(value) else None


def is_credential(name: str, value: Any) -> bool:
    """`token` may also be a word or a ticker, so there a plain value does not count."""
    if not (isinstance(value, str) and value.strip()):
        return False
    if len(value) >= 4 and value.isdigit() and _CODE_NAME.search(name[-20:]):
        return True
    return bool(_PASSWORD_NAME.search(name[-20:]) or (_NAME.search(name[-20:]) and not is_plain(value)))


def looks_random(text: str) -> bool:
    return len(text) >= 16 and bool(re.fullmatch(r"(?=\D*+\d)(?=.*[A-Za-z])[\w=+~.-]+", text))


def credentials_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (text for name, item in _named(value) if is_credential(name, text := digits_of(item) or item))
        for name, item in value.items():
            yield from _in_text(name)
            if not is_base64(value, name):
                yield from credentials_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from credentials_in(item)
    elif isinstance(value, str):
        yield from _in_text(value)
        if value.lstrip()[:1] in ("{", "["):
            with suppress(NotJsonError):
                yield from credentials_in(decode(value.encode(errors="replace")))


def _named(holder: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Values with their names: members, the items of a list, and pairs as headers and variables often come."""
    for name, item in holder.items():
        yield name, item
        if isinstance(item, list) and _NAME.search(singular := name[-20:].removesuffix("s")):
            # With no digit, they are more likely the names of secrets, or the tokens of a sentence.
            yield from ((singular, each) for each in item if isinstance(each, str) and re.search(r"\d", each))
    if "value" in holder and isinstance(label := holder.get("name", holder.get("key")), str):
        yield label, holder["value"]


def is_base64(holder: dict[str, Any], name: str) -> bool:
    is_media = name == "data" and holder.get("type") in ("image", "audio")
    return (is_media or (name == "blob" and "uri" in holder)) and isinstance(holder[name], str)


def _in_text(text: str) -> Iterator[str]:
    if len(text) < 10:
        return
    for found in _SHAPE.finditer(text):
        if not _NAME.fullmatch(value := found[found.lastindex or 0].strip()):  # as in `user:password@host`
            yield value
    lower = text.lower()
    lower = lower if len(lower) == len(text) else text.translate(_ASCII_LOWER)
    for found in (*_ASSIGNMENT.finditer(lower), *_PASSWORD_WITH_SEPARATORS.finditer(lower)):
        value = text[found.start(3) : found.end(3)].rstrip(".")
        # Prose and source code, as in `token: expired` and `password = self.password`, are left alone.
        is_literal = found[2] or (found[1] == "=" and not _NAME.search(value[-20:])) or re.search(r"\d", value)
        if is_literal and not (found[4] or is_plain(value) or _NAME.fullmatch(value)):
            yield value
