import pytest

from tests.users.marking import Marking


@pytest.fixture
def marking(servers, version):
    server = Marking(version)
    servers.callback(server.close)
    return server
