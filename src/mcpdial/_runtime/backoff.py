"""Delays between attempts."""

from typing import NamedTuple


class Backoff(NamedTuple):
    """Delays that start at `first` seconds and double, up to `longest`."""

    first: float
    longest: float

    def delay(self, doublings: int) -> float:
        return min(self.first * 2.0 ** min(doublings, 30), self.longest)
