"""Placeholders stand for secrets in a recording. In a replay, each is bound to what the program sends in its place."""

import re
from typing import Any

# With `_NUMBER` where the secret stood as one, which is then what a replay must give.
PLACEHOLDER = re.compile(r"(__SECRET_\d+(?:_NUMBER)?__)")
NUMBER_PLACEHOLDER = re.compile(r"__SECRET_(\d+)_NUMBER__")
Bindings = dict[str, Any]


def secret_of(placeholder: str) -> str:
    """A secret is the same as a number and as text."""
    return placeholder.replace("_NUMBER", "")


def unbound(placeholder: str) -> str:
    """What a replay gives for it until the program has sent a value."""
    return NUMBER_PLACEHOLDER.sub(r"\1", placeholder)


def fits(pattern: Any, value: Any, bound: Bindings, added: Bindings) -> bool:
    """A placeholder stands for any value, but for the same one wherever it is. New ones go into `added`."""
    if isinstance(pattern, str) and len(parts := PLACEHOLDER.split(pattern)) > 1:
        return _fits_text(
            parts, str(value) if type(value) is int and NUMBER_PLACEHOLDER.fullmatch(pattern) else value, bound, added
        )
    if type(pattern) is not type(value):
        return False
    if isinstance(pattern, list):
        return len(pattern) == len(value) and all(
            fits(*each, bound, added) for each in zip(pattern, value, strict=True)
        )
    if not isinstance(pattern, dict):
        return bool(pattern == value)
    # Members whose names are masked are paired in their order.
    ours, theirs = [name for name in pattern if name not in value], [name for name in value if name not in pattern]
    pairs = [*((name, name) for name in pattern if name in value), *zip(ours, theirs, strict=False)]
    return len(ours) == len(theirs) and all(
        fits(one, other, bound, added) and fits(pattern[one], value[other], bound, added) for one, other in pairs
    )


def _fits_text(parts: list[str], value: Any, bound: Bindings, added: Bindings) -> bool:
    """`parts` has plain text and placeholders by turns."""

    def agrees(placeholder: str, given: Any) -> bool:
        known = bound if (secret := secret_of(placeholder)) in bound else added
        if isinstance(given, str) and PLACEHOLDER.fullmatch(given):  # a key that was issued stands only for itself
            return secret_of(given) == secret
        return bool(given == unbound(placeholder) or given == known.setdefault(secret, given))

    if len(parts) == 3 and not (parts[0] or parts[2]):
        return agrees(parts[1], value)  # a program that lacks the secret may even send null
    if not (isinstance(value, str) and value.startswith(parts[0]) and value.endswith(parts[-1])):
        return False
    at, stop = len(parts[0]), len(value) - len(parts[-1])
    for n in range(1, len(parts), 2):
        known = bound.get(secret := secret_of(parts[n]), added.get(secret))
        skip = len(known) if isinstance(known, str) and value.startswith(known, at) else 0
        end = stop if n == len(parts) - 2 else value.find(parts[n + 1], at + skip, stop)
        if end < at or not agrees(parts[n], value[at:end]):
            return False
        at = end + len(parts[n + 1])
    return True
