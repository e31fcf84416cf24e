import sys

import pytest

from tests.soak import TRANSPORTS, soak


@pytest.mark.skipif(sys.platform != "linux", reason="counts descriptors and memory in /proc")
@pytest.mark.parametrize(("transport", "version"), [(name, each) for name, eras in TRANSPORTS.items() for each in eras])
def test_a_short_soak(runtime, transport, version):
    assert "500 calls" in soak(transport, version, runtime, calls=500, seed=1)
