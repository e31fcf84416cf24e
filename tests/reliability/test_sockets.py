"""The sockets under HTTP."""

import ctypes
import socket
import struct
import sys

import pytest

from mcpdial.transports import http_sockets


@pytest.fixture
def transport():
    return "json"


def drop_packets(connection):
    """Make one end of a connection deaf, as a NAT that has forgotten it is: a filter whose one step accepts nothing."""
    attach_filter, step = 26, ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0))
    connection.setsockopt(socket.SOL_SOCKET, attach_filter, struct.pack("HP", 1, ctypes.addressof(step)))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a socket filter")
def test_a_dropped_path_under_a_subscription_is_noticed(connect, script, monkeypatch):
    for name in ("KEEPALIVE_IDLE", "KEEPALIVE_INTERVAL", "KEEPALIVE_PROBES"):
        monkeypatch.setattr(http_sockets, name, 1)
    method = "subscriptions/listen" if script.is_stateless else "GET"
    with connect(script).listen(tools=True) as changes:
        stream = script.wait_for(method)
        stream.stream(b": so that all the client has sent is acknowledged\n\n")
        drop_packets(stream._connection)
        script.wait_for(method, 2)
        assert changes.next(10).missed
