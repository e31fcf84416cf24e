"""Keeps an entry's secrets out of what is shown, both before and after its variables are filled in."""

import re
import shlex
from copy import copy

from .._secrets import MASK, SECRET_NAME, Secrets, public_url, user_info
from ..errors import printable
from ..transports.targets import Http, Stdio
from .fields import EntryFields

_REFERENCE = r"(?:Bearer )?(?:\$?\{(?:\w+:)?\w[\w./-]*\}|\$[A-Z_]+)"
_FLAG = rf"--?[\w-]*{SECRET_NAME}"
# Inside a longer text a mask ends where a shell would start something new, so that a file cannot hide a command
# from the person who approves it.
_PART = r"""[^\s;|&$`()<>'"{}]"""
_NAME = rf"""{SECRET_NAME}["']?[=:][ "']*+(?:(?i:bearer|basic|token) )?+|(?<!\S)--[\w-]*{SECRET_NAME} ++["']?(?!-)"""
_KEY = r"(?=[A-Za-z]*\d)[A-Za-z\d]{20,}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|\bsk-[\w-]{8,}"
_SECRETS = rf"({_NAME})({_PART}+)|(\?)(?:{_PART}|&(?=\w+=))+|{user_info(_PART)}|({_KEY})"


def display(fields: EntryFields) -> str:
    """The whole command line or the URL, as written. Of variables and headers, the names."""
    if fields.transport != "stdio":
        headers = "".join(f" [{name}: {_value(value)}]" for name, value in fields.headers.items())
        return _one_line(_masked(public_url(fields.url)) + headers)
    settings = [f"{name}={_value(value)}" for name, value in fields.env.items() if value is not None]
    settings += [f"{name}=${{{name}}}" for name in fields.passed_variables + fields.needed_variables]
    words = map(_word, ["", *fields.words], fields.words)
    notes = [f"({label} {value})" for label, value in (("in", fields.cwd), ("with", fields.env_file)) if value]
    return _one_line(" ".join([*settings, *words, *notes]))


def _word(before: str, word: str) -> str:
    flag, equals, value = word.partition("=")
    # Single-dash letters may be a shell's switches, as in `bash -cauth COMMAND`.
    is_value = before.startswith("--") or re.fullmatch(f"{_PART}+", word)
    if re.fullmatch(_FLAG, before) and is_value and not word.startswith("--"):
        return _value(word)
    if equals and re.fullmatch(_FLAG, flag):
        return f"{flag}={_value(value)}"
    shown = _masked(public_url(word) if re.fullmatch(r"[\w+]+://[^\s;|`]+", word) else word)
    return shown if re.fullmatch(r"[^\s'\"]+", shown) else shlex.quote(shown)


def _value(text: str) -> str:
    return text if re.fullmatch(_REFERENCE, text) else MASK


def _masked(text: str) -> str:
    return re.sub(_SECRETS, lambda found: (found[1] or found[3] or found[4] or "") + MASK, text)


def _one_line(text: str) -> str:
    return printable(text, len(text)).replace("\n", r"\n").replace("\t", r"\t")


def mask_target(target: Stdio | Http, secrets: list[str]) -> Stdio | Http:
    """The target, made to hide these values and those that a display would."""
    line = target.url if isinstance(target, Http) else " ".join([target.command, *target.args])
    secrets = secrets + [found[2] or found[6] or "" for found in re.finditer(_SECRETS, line)]
    known = target.secrets()
    masked = copy(target)
    masked.hidden = [value for value in secrets if Secrets([value]).mask(known.mask(value)) != known.mask(value)]
    return masked
