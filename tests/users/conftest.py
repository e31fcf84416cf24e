import pytest

from tests.users.per_user_server import PerUserServer


@pytest.fixture
def user_server(servers, version):
    server = PerUserServer(version)
    servers.callback(server.close)
    return server
