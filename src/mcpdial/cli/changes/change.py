"""One difference between two definitions."""

from dataclasses import dataclass
from typing import Any, Literal

from ..output import as_json, one_line

WORDING = ("description", "title", "examples", "$comment")


@dataclass(frozen=True)
class Change:
    """One difference. `path` is its place in the definition, as in `input.points[].x`."""

    kind: Literal["added", "removed", "reworded", "changed"]
    path: str = ""
    detail: str = ""
    is_breaking: bool = False
    before: Any = None
    after: Any = None
    subject: str = "server"
    name: str = ""

    def to_dict(self) -> dict[str, Any]:
        about = {"kind": self.kind, "breaking": self.is_breaking, "subject": self.subject, "name": self.name}
        return about | {"path": self.path, "detail": self.detail, "before": self.before, "after": self.after}


def is_same(one: Any, other: Any) -> bool:
    """Python takes true for 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def from_to(key: str, old: dict[str, Any], new: dict[str, Any]) -> str:
    was, now = (one_line(as_json(each[key]), 80) if key in each else "not set" for each in (old, new))
    return f"was {was}, is {now}"
