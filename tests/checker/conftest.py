import pytest

from tests.checker.correct import Correct


@pytest.fixture
def correct(servers):
    """Makes servers that break no rule until the test changes them."""

    def make(transport, version):
        server = Correct(transport, version)
        servers.callback(server.close)
        return server

    return make
