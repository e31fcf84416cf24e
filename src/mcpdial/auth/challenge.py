"""Reads `WWW-Authenticate` (RFC 9110, section 11.6.1)."""

import re
from typing import NamedTuple

from .._wire.headers import TOKEN

# A word with a value is a parameter, and a word alone starts the next challenge.
_ITEM = re.compile(rf'({TOKEN.pattern})(\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')


class Challenge(NamedTuple):
    """What the Bearer and DPoP challenges of one answer say between them."""

    schemes: frozenset[str]
    errors: frozenset[str]
    scopes: list[str]
    metadata_url: str | None
    description: str

    @property
    def lacks_scope(self) -> bool:
        return "insufficient_scope" in self.errors


def parse_challenge(header: str) -> Challenge:
    scheme, schemes = "bearer", set()
    values: dict[str, list[str]] = {}
    for name, assignment, quoted, bare in _ITEM.findall(header):
        if not assignment:
            schemes.add(scheme := name.lower())
        elif scheme in ("bearer", "dpop"):
            values.setdefault(name.lower(), []).append(bare or re.sub(r"\\(.)", r"\1", quoted))
    return Challenge(
        frozenset(schemes & {"bearer", "dpop"}),
        frozenset(values.get("error", ())),
        values.get("scope", [""])[0].split(),
        values.get("resource_metadata", [""])[0] or None,
        values.get("error_description", [""])[0],
    )
