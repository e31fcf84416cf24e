"""A short run of what `make soak` does at length."""

import asyncio
import sys

import pytest

from tests.soak_serving import soak
from tests.support import LEGACY, STATELESS


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("transport", "version"), [("stdio", STATELESS), ("http", LEGACY)])
def test_a_short_soak(transport, version):
    assert "800 calls" in asyncio.run(soak(transport, version, calls=800, seed=1))
