"""A short run of what `make soak` does at length."""

import asyncio
import sys

import pytest

from tests.soak_gateway import soak


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_short_soak(monkeypatch):
    monkeypatch.delenv("PYTHONASYNCIODEBUG")
    assert "300 calls" in asyncio.run(soak(users=2, calls=300, kills=3, seed=1, measures=False))
