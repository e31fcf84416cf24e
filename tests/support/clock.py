"""A clock that only the test moves, so that a busy machine cannot make a timeout fire early."""

import sys
import time


class ManualClock:
    """Replaces `monotonic` in each loaded module of mcpdial that has imported it by name.

    The loop's timers still run in real time, and read this clock when they fire. So keep timeouts short.
    """

    def __init__(self, monkeypatch):
        self._now = time.monotonic()
        for name, module in list(sys.modules.items()):
            if name.startswith("mcpdial.") and vars(module).get("monotonic") is time.monotonic:
                monkeypatch.setattr(module, "monotonic", lambda: self._now)

    def advance(self, seconds):
        self._now += seconds
