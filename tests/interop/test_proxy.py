"""Through a real proxy: tinyproxy, from Debian's package tinyproxy-bin."""

import shutil
import socket
import subprocess
import traceback
from contextlib import suppress

import pytest
import trustme

from mcpdial import Http, McpError, TransportError
from mcpdial.transports.http import client as http_client
from tests.support import eventually, free_port
from tests.support.scripted import notification, text
from tests.support.tls import secure

pytestmark = pytest.mark.skipif(not shutil.which("tinyproxy"), reason="needs tinyproxy (apt install tinyproxy-bin)")
PASSWORD = "pr0xy-password"


@pytest.fixture
def transport():
    return "sse"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "proxy.log"


@pytest.fixture
def proxy(tmp_path, log):
    port = free_port()
    (tmp_path / "proxy.conf").write_text(
        f"Listen 127.0.0.1\nPort {port}\nBasicAuth user {PASSWORD}\nLogLevel Connect\n"
    )

    def is_up():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with (
        log.open("w") as out,
        subprocess.Popen(["tinyproxy", "-d", "-c", tmp_path / "proxy.conf"], stdout=out) as process,
    ):
        try:
            eventually(is_up)
            yield f"http://user:{PASSWORD}@127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.fixture(params=["http", "https"])
def target(request, script, tmp_path):
    """Makes an Http for the scripted server, plain or behind a private CA."""
    if request.param == "http":
        return lambda **options: Http(script.target, **options)
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = secure(script, authority)
    return lambda **options: Http(url, verify=tmp_path / "ca.pem", **options)


def test_calls_and_their_streams_pass_and_the_password_stays_out_of_the_tunnel(proxy, log, script, target, connect):
    steps = []

    def work(request):
        request.emit(notification("notifications/progress", progressToken=request.meta["progressToken"], progress=1))
        eventually(lambda: steps)  # so the proxy did not hold the event back
        return text("ok")

    script.on("tools/call", work)
    assert connect(target(proxy=proxy)).call_tool("echo", on_progress=steps.append).text == "ok"
    assert f"127.0.0.1:{script.listener.port}" in log.read_text()
    if "CONNECT 127" in log.read_text():  # with no tunnel, tinyproxy itself passes the header on
        assert not any("Proxy-Authorization" in request.headers for request in script.requests)


def test_the_proxy_variables_are_used(proxy, log, script, target, connect, monkeypatch):
    for name, value in {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}.items():
        monkeypatch.setenv(name, value)
    connect(target()).call_tool("echo")
    assert f"127.0.0.1:{script.listener.port}" not in log.read_text()
    monkeypatch.setattr(http_client, "is_loopback", lambda host: False)  # as if the server were far away
    connect(target()).call_tool("echo")
    assert f"127.0.0.1:{script.listener.port}" in log.read_text()


def test_a_refusal_by_the_proxy_is_named_without_the_password(proxy, script, target, connect):
    for refused in (proxy.replace(PASSWORD, f"{PASSWORD}-not"), proxy.replace(f"user:{PASSWORD}@", "")):
        with pytest.raises(McpError, match=r"HTTP 40[17]") as caught:
            connect(target(proxy=refused))
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))
    assert script.requests == []


def test_a_proxy_that_is_down_is_named(target, connect):
    with pytest.raises(TransportError, match="cannot reach the proxy"):
        connect(target(proxy=f"http://127.0.0.1:{free_port()}"))
