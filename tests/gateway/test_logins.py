"""A bridge logs in once for all of its user's programs, and keeps the host waiting for nobody."""

import sys
import webbrowser
from contextlib import closing

import pytest

from mcpdial import Client, McpError, ToolError
from mcpdial.auth import FileStore, OAuth
from mcpdial.gateway import Gateway, logins, upstreams
from tests.auth.fakes import Person, Protected, Provider, approve, get
from tests.cli.test_login import log_in
from tests.gateway.command import gateway_fixture, tool_names  # noqa: F401
from tests.support import LEGACY, eventually

NOTES_THE_PAGE = "import sys; print(sys.argv[2], file=open(sys.argv[1], 'a'), flush=True); print('Opened.')"


@pytest.fixture
def provider(servers):
    return servers.enter_context(closing(Provider()))


@pytest.fixture
def url(servers, provider):
    return servers.enter_context(closing(Protected(provider))).url


@pytest.fixture
def pages(gateway):
    """Gives the pages that the command's browser has been asked to open."""
    (file := gateway.home / "pages").touch()
    (browser := gateway.home / "browser.py").write_text(NOTES_THE_PAGE)
    gateway.env["BROWSER"] = f"{sys.executable} -Wignore {browser} {file} %s"
    return lambda: file.read_text().split()


@pytest.fixture
def slow_person(monkeypatch):
    person = Person()
    person.is_present = False
    monkeypatch.setenv("BROWSER", "unused")
    monkeypatch.setattr(webbrowser, "open", person)
    monkeypatch.setattr(logins, "LOGIN_WAIT", 0.5)
    monkeypatch.setattr(upstreams, "POLL_INTERVAL", 0.02)
    return person


def test_the_host_is_answered_during_a_login_which_others_then_share(gateway, url, pages):
    first = gateway.connect(url, protocol_version=LEGACY)
    assert tool_names(first) == set()
    with first.listen(tools=True) as events:
        get(approve(eventually(pages)[0]))
        assert events.next(30).method == "notifications/tools/list_changed"
    token = first.call_tool("echo").text
    assert gateway.connect(url).call_tool("echo").text == gateway("call", url, "echo").out == token
    assert len(pages()) == 1


def test_a_login_may_take_longer_than_a_call(url, slow_person, tmp_path):
    with Client(Gateway(url, login=OAuth(store=FileStore(tmp_path)), patience=0.2), protocol_version=LEGACY) as client:
        with client.listen(tools=True) as events:
            eventually(lambda: "not finished" in failure_of(client, "echo"))
            get(approve(slow_person.pages[0]))
            assert events.next(30).method == "notifications/tools/list_changed"
        assert tool_names(client) == {"echo"}
        for _ in range(2):  # it needs one more scope
            assert "not finished" in (said := failure_of(client, "admin")) and "may have run" not in said
        get(approve(slow_person.pages[1]))
        eventually(lambda: not failure_of(client, "admin"))
    assert len(slow_person.pages) == 2


def test_two_that_start_at_once_open_one_page(url, slow_person, tmp_path):
    first, second = (Gateway(url, login=OAuth(store=FileStore(tmp_path)), patience=0.3) for _ in range(2))
    with Client(first) as one, Client(second) as other:
        get(approve(eventually(lambda: slow_person.pages)[0]))
        eventually(lambda: not failure_of(one, "echo") and not failure_of(other, "echo"))
    assert len(slow_person.pages) == 1


def failure_of(client, tool):
    try:
        result = client.call_tool(tool)
    except ToolError as error:
        return str(error)
    return result.text if result.is_error else ""


def test_it_stops_in_the_middle_of_a_login(url, slow_person, tmp_path):
    with Client(Gateway(url, login=OAuth(store=FileStore(tmp_path)), patience=0.1)):
        back = approve(eventually(lambda: slow_person.pages)[0])
    with pytest.raises(ConnectionError):
        get(back)


def test_a_teams_gateway_opens_no_browser_and_takes_up_a_later_login(gateway, url, pages):
    (gateway.folder / "keys").write_text("ann=key-of-ann-0123456789")
    client = gateway.call_at(gateway.serve(url, "--keys", "keys"), "key-of-ann-0123456789")
    with pytest.raises(McpError, match="unavailable"):
        client.list_tools()
    assert pages() == []
    log_in(gateway, url)
    assert tool_names(client) == {"echo"}
