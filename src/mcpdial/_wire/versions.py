"""Protocol versions. They are dates, so they compare as strings."""

from collections.abc import Iterable

STATELESS = "2026-07-28"
NEWEST_LEGACY = "2025-11-25"
WITH_BATCHES = "2025-03-26"
SUPPORTED = (STATELESS, NEWEST_LEGACY, "2025-06-18", WITH_BATCHES, "2024-11-05")


def is_stateless(version: str) -> bool:
    return version >= STATELESS


def newest_common(offered: Iterable[str]) -> str | None:
    return max((version for version in offered if version in SUPPORTED), default=None)
