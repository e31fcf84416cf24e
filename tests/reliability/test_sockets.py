"""The sockets under HTTP."""

import ctypes
import socket
import struct
import sys
import threading
import time
from collections import defaultdict
from contextlib import nullcontext

import pytest
import trustme

from mcpdial import Http, TransportError
from mcpdial.transports.http import sockets as http_sockets
from tests.support import LEGACY, eventually
from tests.support.processes import run_program
from tests.support.scripted import text
from tests.support.tls import secure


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


def test_a_certificate_with_the_right_name_from_an_unknown_ca_is_refused(connect, stateless):
    url = secure(stateless, trustme.CA(), name="localhost").replace("127.0.0.1", "localhost")
    with pytest.raises(TransportError, match="not trusted"):
        connect(url)


def test_ssl_cert_file_is_honoured_on_every_system(stateless, tmp_path, monkeypatch):
    url = secure(stateless, authority := trustme.CA())
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    source = """
        import sys, mcpdial
        with mcpdial.Client(sys.argv[1]) as client:
            print(client.call_tool("echo").text)
    """
    assert run_program(source, url) == "ok\n"


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it would have to change the user's own store")
@pytest.mark.parametrize("has_certificate", [False, True])
def test_the_systems_store_is_asked_where_there_is_one(connect, stateless, tmp_path, monkeypatch, has_certificate):
    url = secure(stateless, authority := trustme.CA(), wants_certificate=has_certificate)
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    target = Http(url, cert=tmp_path / "me.pem" if has_certificate else None)
    monkeypatch.setattr(http_sockets, "_has_system_store", lambda: True)
    monkeypatch.setattr(http_sockets, "_shared_system_tls", http_sockets._system_tls)
    with pytest.raises(TransportError, match="not trusted"):
        connect(target)
    # A stand-in for the Keychain, in the one place where truststore asks the system.
    hooks = sys.modules["truststore._api"]
    monkeypatch.setattr(hooks, "_configure_context", lambda tls: nullcontext(authority.configure_trust(tls)))
    assert connect(target).call_tool("echo").text == "ok"


needs_rlimit = pytest.mark.skipif(sys.platform == "win32", reason="descriptors have no such limit")
CROWD = """
    import asyncio, os, resource, sys, mcpdial
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

    def answer(params):
        open(os.devnull).close()  # the program can still open its own files
        return mcpdial.ElicitResult(action="decline")

    async def crowd(url):
        async with mcpdial.AsyncClient(url, on_elicitation=answer, timeout=30) as client:
            return [each.text for each in await asyncio.gather(*(client.call_tool("echo") for _ in range(400)))]

    async def main():
        print([each.count("ok") for each in await asyncio.gather(*map(crowd, sys.argv[1:]))])

    asyncio.run(main())
"""


@needs_rlimit
def test_calls_wait_their_turn_for_a_descriptor(scripted, version):
    scripts = [scripted("json", version), scripted("sse", version)]
    for each in scripts:
        each.on("tools/call", lambda request: time.sleep(0.3) or text("ok"))
    assert run_program(CROWD, *(each.target for each in scripts)) == "[400, 400]\n"


@needs_rlimit
def test_calls_that_wait_for_a_descriptor_do_not_hold_up_the_answers_that_open_ones_need(scripted):
    script, answered, few_at_once = scripted("sse", LEGACY), defaultdict(threading.Event), threading.Semaphore(50)

    def ask(request):
        eventually(lambda: len(script.seen("tools/call")) > 150, 30)
        time.sleep(0.2)  # by when the client has no descriptor left for a call
        with few_at_once:
            is_answered = answered[request.id]
            request.emit({"jsonrpc": "2.0", "id": request.id, "method": "elicitation/create", "params": {}})
            return text("ok" if is_answered.wait(30) else "no answer")

    script.on("tools/call", ask)
    script.on("response", lambda response: (answered[response.id].set(), response.http(202)))
    assert run_program(CROWD, script.target) == "[400]\n"
    assert {each.message["result"]["action"] for each in script.seen("response")} == {"decline"}


@needs_rlimit
def test_a_program_that_has_used_up_its_descriptors_is_told_so(stateless):
    source = """
        import contextlib, os, resource, sys, time, mcpdial
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with mcpdial.Client(sys.argv[1]) as client:
            client.call_tool("echo")
            time.sleep(3.5)  # the idle connections are closed
            with contextlib.suppress(OSError):
                while True:
                    last = os.dup(1)
            try:
                client.call_tool("echo", timeout=20)
            except mcpdial.TransportError as error:
                print(str(error).partition("too many open files. ")[2], error.may_have_run)
            os.close(last)
            print(client.call_tool("echo").text)
    """
    advice = "This program has used up its open files. Close some, or raise the limit with `ulimit -n`."
    assert run_program(source, stateless.target) == f"{advice} False\nok\n"
