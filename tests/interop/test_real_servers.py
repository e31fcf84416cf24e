"""Every client, with default settings, on every released server."""

import pytest

from tests.interop.servers import SERVERS


@pytest.mark.parametrize("name", SERVERS)
def test_list_and_call(connect, servers, tmp_path, name, capfd):
    server = SERVERS[name]
    client = connect(servers.enter_context(server.start(tmp_path)))
    tool, arguments, expected = server.call
    assert client.protocol_version == server.version
    assert tool in [each.name for each in client.list_tools()]
    assert expected in client.call_tool(tool, arguments).raise_for_error().text
    client.close()
    assert server.path or capfd.readouterr().err == ""
