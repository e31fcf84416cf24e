"""Names that every model provider accepts.

A name depends on its own server and tool alone, so no other server can change it or take it. A prefix holds no
`__` and does not end in `_` before its separator, which keeps the names of different servers apart.
"""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from hashlib import sha256

SEPARATOR = "__"
MAX_NAME, MAX_SERVER = 64, 40

_VALID = re.compile(r"[A-Za-z_][\w-]*", re.ASCII)
_VALID_SERVER = re.compile(r"[A-Za-z][A-Za-z0-9-]*(_[A-Za-z0-9-]+)*")
_MARKED = re.compile(r".*_[0-9a-f]{6}")


def prefix_of(server: str) -> str:
    is_valid = len(server) <= MAX_SERVER and _VALID_SERVER.fullmatch(server)
    return (server if is_valid else _respelled(server, MAX_SERVER)) + SEPARATOR


def public_names(prefix: str, own_names: Iterable[str]) -> dict[str, str]:
    """The public name for each of one server's own names."""
    names = {own: prefix + own for own in own_names}
    taken = set(names.values())
    for own in sorted(own for own, name in names.items() if len(name) > MAX_NAME or not _VALID.fullmatch(name)):
        attempt = 0
        while (name := prefix + _respelled(own, MAX_NAME - len(prefix), attempt)) in taken:
            attempt += 1
        taken.add(name)
        names[own] = name
    return names


def suggestion(mistyped: str, names: Iterable[str]) -> str:
    """A sentence for an error, or nothing. Prefixes are compared apart, or a long one would make names alike."""
    server, own = _parts(mistyped[: 2 * MAX_NAME])
    by_own: dict[str, list[str]] = {}
    for name in names:
        by_own.setdefault(_parts(name)[1], []).append(name)
    # With one underscore for two, or a dot, the whole name is as close as it gets.
    found = [name for each in by_own.values() for name in each if _letters(name) == _letters(mistyped)]
    found = found or [name for close in get_close_matches(own, by_own, 3, 0.7) for name in by_own[close]]
    of_server = get_close_matches(server, {_parts(name)[0] for name in found}, 1, 0.7)
    found = [name for name in found if _parts(name)[0] in of_server] or found
    return f" Did you mean {' or '.join(map(repr, found[:3]))}?" if found else ""


def _parts(name: str) -> tuple[str, str]:
    server, separator, own = name.lower().partition(SEPARATOR)
    return (server, own) if separator else ("", server)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name[: 2 * MAX_NAME]).lower()


def may_be_respelled(name: str) -> bool:
    return _MARKED.fullmatch(name) is not None


def _respelled(name: str, room: int, attempt: int = 0) -> str:
    """What is valid of a name, and a hash of all of it, since other names may be respelled the same way."""
    mark = sha256(name.encode(errors="surrogatepass") + b"\0" * attempt).hexdigest()[:6]
    words = "_".join(re.findall(r"[A-Za-z0-9-]+", name))
    start = words if words[:1].isalpha() else f"x{words}"
    return f"{start[: room - len(mark) - 1].rstrip('_')}_{mark}"
