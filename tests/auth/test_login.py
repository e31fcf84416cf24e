"""The authorization code flow, from the first 401 to the browser and back."""

import logging
import os
import pickle
import re
import socket
import subprocess
import sys
import time
from functools import partial
from urllib.parse import urlsplit

import pytest

from mcpdial import AuthError, Client, ConfigError, Http, TransportError
from mcpdial.auth import FileStore, MemoryStore, OAuth, alogin, alogout, login, logout
from tests.auth.fakes import Protected, Provider, approve, get
from tests.support import LEGACY, eventually, free_port

WEB = {"redirect_uri": "https://app.example/back"}


def call(server, tool="echo", **options):
    with Client(Http(server.url, auth=OAuth(**options))) as client:
        return client.call_tool(tool).text


def test_one_login_serves_later_clients(connect, server, provider, person, version):
    server.version = version
    token = connect(Http(server.url, auth=OAuth())).call_tool("echo").text
    assert token.removeprefix("Bearer ") in provider.access_tokens
    (query,), (registration,) = person.queries, provider.clients.values()
    assert query["resource"] == server.url
    assert "scope" not in query
    assert registration["application_type"] == "native"

    del server.requests[:], provider.requests[:]
    assert connect(Http(server.url, auth=OAuth())).call_tool("echo").text == token
    assert (len(person.pages), provider.requests) == (1, [])
    assert {each.headers["Authorization"] for each in server.requests} == {token}


def test_a_slow_person_times_nothing_out(connect, server, person):
    server.once["/mcp"].append(server.answer)
    client = connect(Http(server.url, auth=OAuth()))
    person.is_present = False
    job = client.start("call_tool", "echo", timeout=1)
    page = eventually(lambda: person.pages)[0]
    time.sleep(1.2)
    assert b"close this tab" in get(approve(page)).body
    assert job.result().text.startswith("Bearer access-")


def test_the_wait_for_a_person_has_a_deadline(connect, server, person):
    person.is_present = False
    with pytest.raises(AuthError, match=r"within 0\.3 s\. login_timeout"):
        connect(Http(server.url, auth=OAuth(login_timeout=0.3)))
    with pytest.raises(ConnectionRefusedError):
        get(eventually(lambda: person.queries)[0]["redirect_uri"])


def test_closing_ends_a_login_and_frees_its_lock(connect, server, person):
    server.once["/mcp"].append(server.answer)
    client = connect(Http(server.url, auth=OAuth()))
    person.is_present = False
    job = client.start("call_tool", "echo")
    query = eventually(lambda: person.queries)[0]
    client.close()
    with pytest.raises(TransportError, match="closed"):
        job.result()
    with pytest.raises(ConnectionRefusedError):
        get(query["redirect_uri"])
    person.is_present = True
    assert call(server, login_timeout=20).startswith("Bearer")


@pytest.mark.parametrize("is_approved", [True, False])
def test_many_callers_share_one_login(connect, server, provider, person, is_approved):
    server.once["/mcp"].extend([server.answer] * 2)
    client = connect(Http(server.url, auth=OAuth()))
    client.list_tools()
    person.is_present = False
    jobs = [client.start("call_tool", "echo") for _ in range(10)]
    eventually(lambda: person.pages and len(server.seen("/mcp")) == 12)
    if not is_approved:
        provider.routes["/authorize"] = partial(provider.authorize, code=None, error="access_denied")
    get(approve(person.pages[0]))
    for job in jobs:
        if is_approved:
            assert job.result().text.startswith("Bearer")
        else:
            with pytest.raises(AuthError, match="refused the login: access_denied"):
                job.result()
    assert len(person.pages) == 1


def test_a_person_who_says_no_is_asked_once_for_a_call(connect, server, provider, person):
    server.once["/mcp"].append(server.answer)
    provider.routes["/authorize"] = partial(provider.authorize, error="access_denied")
    with pytest.raises(AuthError, match="access_denied"):
        connect(Http(server.url, auth=OAuth())).call_tool("echo")
    assert [each.fields["method"] for each in server.seen("/mcp")][1:] == ["tools/list", "tools/call"]
    assert len(person.pages) == 1


def test_clients_that_start_together_open_one_browser(runtime, server, person):
    person.is_present = False
    clients = [runtime.client_type(Http(server.url, auth=OAuth())) for _ in range(3)]
    jobs = [runtime.start(client.connect) for client in clients]
    eventually(lambda: person.pages and len(server.seen("/mcp")) == 3)
    get(approve(person.pages[0]))
    for job, client in zip(jobs, clients, strict=True):
        job.result()
        runtime.run(client.aclose if runtime.is_async else client.close)
    assert len(person.pages) == 1


def test_stray_requests_do_not_end_a_login(server, person, monkeypatch):
    statuses = []

    def browse(page):
        back = approve(page)
        base = back.partition("?")[0]
        for stray in (base, f"{base}?code=forged&state=wrong", f"{base}?error=access_denied", f"{back}&code=second"):
            statuses.append(get(stray).status)
        return get(back)

    monkeypatch.setattr("webbrowser.open", browse)
    assert call(server).startswith("Bearer")
    assert statuses == [400] * 4


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({"iss": None}, "lacks the iss parameter"),
        ({"iss": "https://other.example", "error": "lure", "error_description": "lure"}, "came from the issuer"),
        ({"code": None}, "neither a code nor an error"),
        ({"error": "invalid_scope", "error_description": "no\x1b[2J"}, r"invalid_scope: no\\x1b.*scopes="),
        ({"state": "forged"}, "this login's state"),
    ],
)
def test_a_bad_redirect_redeems_nothing(server, provider, answer, message):
    provider.routes["/authorize"] = partial(provider.authorize, **answer)
    with pytest.raises(AuthError, match=message) as caught:
        call(server, redirect=approve, store=MemoryStore(), **WEB)
    assert "lure" not in str(caught.value)
    assert provider.grants() == []


@pytest.mark.skipif(sys.platform != "linux", reason="needs a terminal and no screen")
@pytest.mark.parametrize("setting", [{}, {"BROWSER": "true", "SSH_CONNECTION": "yes"}], ids=["none", "out of sight"])
def test_with_no_browser_the_redirect_is_pasted(server, tmp_path, setting):
    code = (
        "import sys; from mcpdial import *; from mcpdial.auth import *\n"
        "with Client(Http(sys.argv[1], auth=OAuth(login_timeout=10))) as client:\n"
        "    print(client.call_tool('echo').text, input())"
    )
    env = {name: value for name, value in os.environ.items() if name not in ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")}
    keyboard, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", code, server.url],
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env | setting | {"XDG_DATA_HOME": str(tmp_path)},
    ) as child:
        try:
            page = next(line.strip() for line in child.stderr if "/authorize" in line)
            os.write(keyboard, b"oops\n")
            assert any("not the end of this login" in line for line in child.stderr)
            os.write(keyboard, f" '{approve(page)}#_=_' \nnext line\n".encode())
            output = child.communicate(timeout=60)[0]
        finally:
            child.kill()
            os.close(keyboard)
            os.close(terminal)
    assert output.startswith("Bearer access-") and output.endswith(" next line\n")
    assert len(list((tmp_path / "mcpdial" / "logins").glob("*.json"))) == 1


def test_a_web_application_keeps_a_login_for_each_user(connect, runtime, server, provider, person, logins):
    async def send_user(page):
        await runtime.sleep(0)
        return approve(page)

    options = {"redirect": send_user if runtime.is_async else approve, "store": MemoryStore(), **WEB}
    ann, bob, ann_again = (
        connect(Http(server.url, auth=OAuth(account=name, **options))).call_tool("echo").text
        for name in ("ann", "bob", "ann")
    )
    assert ann == ann_again != bob
    assert {client["application_type"] for client in provider.clients.values()} == {"web"}
    assert not (person.pages or logins.exists())


def test_a_registered_client_with_a_fixed_port(server, provider, person, logins):
    back = f"http://localhost:{free_port()}/back"
    provider.clients["my app"] = {"secret": "s3cret:+%/", "redirect_uris": [back]}
    options = {"client_id": "my app", "client_secret": "s3cret:+%/", "issuer": provider.issuer, "redirect_uri": back}
    with socket.create_server(("127.0.0.1", urlsplit(back).port)), pytest.raises(AuthError, match="cannot listen"):
        call(server, **options)
    assert call(server, **options).startswith("Bearer")
    assert "/register" not in provider.paths
    assert "s3cret" not in next(logins.glob("*.json")).read_text()


def test_port_zero_in_the_redirect_uri_is_any_free_port(server, person):
    call(server, redirect_uri="http://localhost:0/back", login_timeout=5)
    assert re.fullmatch(r"http://localhost:\d{4,5}/back", person.queries[0]["redirect_uri"])


@pytest.mark.parametrize("is_supported", [True, False])
def test_a_metadata_document_is_the_client_id_where_supported(server, provider, person, is_supported):
    document = "https://app.example/client.json"
    provider.clients[document] = {}
    provider.metadata["client_id_metadata_document_supported"] = is_supported
    call(server, client_metadata_url=document)
    assert (person.queries[0]["client_id"] == document) == is_supported == ("/register" not in provider.paths)


@pytest.mark.parametrize(
    ("challenge", "supported", "given", "asked"),
    [
        (', scope="a b"', ["c"], None, "a b offline_access"),
        ("", ["c", "d"], None, "c d offline_access"),
        ("", None, None, None),
        (', scope="a"', ["c"], "x y", "x y offline_access"),
    ],
)
def test_scope_selection(server, provider, person, challenge, supported, given, asked):
    server.challenge += challenge
    server.metadata["scopes_supported"] = supported
    provider.metadata["scopes_supported"] = ["offline_access"]
    call(server, scopes=given)
    assert person.queries[0].get("scope") == asked


def test_a_step_up_adds_to_the_scopes(connect, server, person):
    server.metadata["scopes_supported"] = ["read"]
    call(server, "write")
    client = connect(Http(server.url, auth=OAuth()))
    for tool in ("admin", "write", "read"):
        client.call_tool(tool)
    assert [query["scope"] for query in person.queries] == ["read", "read write", "read write admin"]


def test_logging_in_again_keeps_the_scopes_unless_they_are_given(server, person):
    server.metadata["scopes_supported"] = ["read"]
    call(server, "write")
    login(server.url)
    assert call(server, "write", interactive=False)
    with pytest.raises(AuthError, match="scopes='read write admin'"):
        call(server, "admin", interactive=False)
    login(Http(server.url, auth=OAuth(scopes="admin")))
    assert [query["scope"] for query in person.queries] == ["read", "read write", "read write", "admin"]


def test_a_step_up_keeps_the_scopes_that_came_unasked(server, provider, person):
    provider.once["/token"].append(lambda request: (200, provider.token(request)[1] | {"scope": "read"}))
    call(server, "write")
    assert [query.get("scope") for query in person.queries] == [None, "read write"]


def test_a_call_with_its_own_credentials_starts_no_login(connect, server, person):
    server.once["/mcp"].append(server.answer)
    with pytest.raises(AuthError, match="did not accept"):
        connect(Http(server.url, auth=OAuth())).list_tools(headers={"authorization": "Bearer mine"})
    assert (person.pages, [each.headers["Authorization"] for each in server.requests]) == (
        [],
        [None, *["Bearer mine"] * 2],
    )


def test_a_scope_that_is_withheld_is_asked_for_once(connect, server, provider, person):
    def withhold(request):
        request.fields.pop("scope", None)
        return provider.authorize(request)

    provider.routes["/authorize"] = withhold
    client = connect(Http(server.url, auth=OAuth()))
    for _ in range(3):
        with pytest.raises(AuthError, match="wants the scope 'admin'") as caught:
            client.call_tool("admin")
    assert (caught.value.status, len(person.pages)) == (403, 2)
    assert client.call_tool("echo").text


def test_ever_new_scopes_hit_a_limit(connect, server, person):
    client = connect(Http(server.url, auth=OAuth()))
    client.list_tools()
    header = 'Bearer error="insufficient_scope", scope="more{}"'
    server.routes["/mcp"] = lambda _: (403, "", {"WWW-Authenticate": header.format(len(person.pages))})
    with pytest.raises(AuthError, match="wants the scope"):
        client.call_tool("echo")
    assert len(person.pages) == 3


def test_a_plain_403_starts_no_login(connect, server, person):
    server.routes["/mcp"] = (403, "Blocked in your country")
    with pytest.raises(AuthError, match="Blocked in your country"):
        connect(Http(server.url, auth=OAuth()))
    assert person.pages == []


def test_a_server_that_refuses_every_token_gets_one_login(connect, server, provider, person):
    server.once["/mcp"].append(server.answer)
    client = connect(Http(server.url, auth=OAuth()))
    server.routes["/mcp"] = (401, "", {"WWW-Authenticate": 'Bearer error_description="wrong aud"'})
    for _ in range(3):
        with pytest.raises(AuthError, match=r"(?s)just issued.*wrong aud.*audience"):
            client.call_tool("echo")
    assert (len(person.pages), provider.grants()) == (1, ["authorization_code"])


def test_neither_the_get_stream_nor_closing_opens_a_browser(connect, site, provider, person):
    server = site(Protected, provider, LEGACY)
    server.routes["/mcp"] = lambda request: (server.answer if request.verb == "POST" else server.guard)(request)
    client = connect(Http(server.url, auth=OAuth()))
    eventually(lambda: any(each.verb == "GET" for each in server.requests))
    client.close()
    assert server.requests[-1].verb == "DELETE"
    assert (person.pages, provider.requests) == ([], [])


def test_an_old_sse_server_that_guards_only_its_stream(server, person):
    def route(request):
        if request.verb == "POST":
            return 405, ""
        return (500, "Logged in") if "Authorization" in request.headers else server.guard(request)

    server.routes["/mcp"] = route
    with pytest.raises(TransportError):
        call(server)
    assert len(person.pages) == 1
    assert (server.requests[-1].verb, server.requests[-1].headers["Authorization"][:6]) == ("GET", "Bearer")


def test_a_new_issuer_gets_nothing_of_the_old_ones(connect, site, server, provider):
    client = connect(Http(server.url, auth=OAuth()))
    first = client.call_tool("echo").text
    server.provider = other = site(Provider)
    assert client.call_tool("echo").text != first
    assert other.grants() == ["authorization_code"]
    assert not any(name in repr([each.fields for each in other.requests]) for name in provider.clients)
    server.provider = provider
    assert client.call_tool("echo").text == first


def test_logging_in_and_out_on_demand(runtime, server, person):
    log_in, log_out = (
        partial(runtime.run, each) for each in ((alogin, alogout) if runtime.is_async else (login, logout))
    )
    with pytest.raises(AuthError, match=r"(?s)wants a login.*login\(\)") as caught:
        call(server, interactive=False)
    assert (caught.value.status, server.paths) == (401, ["/mcp"] * 2)
    assert log_out(server.url) is False

    log_in(server.url)
    first = call(server, interactive=False)
    log_in(Http(server.url, auth=OAuth(interactive=False)))
    assert call(server, interactive=False) != first
    with pytest.raises(AuthError, match="wants the scope 'write'"):
        call(server, "write", interactive=False)
    assert len(person.pages) == 2

    assert log_out(Http(server.url, auth=OAuth(account="other"))) is False
    assert log_out(server.url) is True
    with pytest.raises(AuthError, match="wants a login"):
        call(server, interactive=False)


def test_logging_in_to_a_server_that_also_takes_strangers(server, version):
    server.version, server.routes["/mcp"] = version, server.answer
    assert call(server) == "nobody"
    login(server.url)
    assert call(server).startswith("Bearer access-")
    server.routes = {"/mcp": server.answer}
    with pytest.raises(AuthError, match="asks for no login"):
        login(server.url)


def test_a_failed_login_keeps_the_stored_one(server, provider):
    token = call(server)
    provider.routes["/authorize"] = partial(provider.authorize, error="access_denied")
    with pytest.raises(AuthError, match="access_denied"):
        login(server.url)
    assert call(server) == token


def test_no_secret_reaches_a_log_or_an_error(server, provider, caplog, capsys, age):
    caplog.set_level(logging.DEBUG)
    call(server)
    secrets = [*provider.access_tokens, *provider.refresh_tokens, provider.seen("/token")[0].fields["code"]]
    age()
    provider.routes["/token"] = lambda request: (503, {"error": "down", "error_description": str(request.fields)})
    with pytest.raises(AuthError, match="refresh_token") as caught:
        call(server)
    said = f"{caught.value}{caplog.text}{capsys.readouterr()}"
    assert [secret for secret in secrets if secret in said] == []


def test_options_are_picklable_and_show_no_secret(tmp_path):
    auth = OAuth(client_id="app", client_secret="s3cret", params={"key": "s3cret"}, store=FileStore(tmp_path))
    target = Http("https://example.com/mcp", auth=auth)
    assert pickle.loads(pickle.dumps(target)) == target
    assert repr(auth) == "OAuth(client_id='app')"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"redirect": print, **WEB}, "explicit store"),
        ({"redirect": print, "store": MemoryStore()}, "needs the redirect_uri"),
        (WEB, "listen only"),
        ({"redirect_uri": "http://app.example/back"}, "redirect_uri must be"),
        ({"client_metadata_url": "https://app.example"}, "with a path"),
        ({"client_secret": "x"}, "needs its client_id"),
        ({"client_id": " "}, "client_id is empty"),
        ({"issuer": "auth.example"}, "issuer must be"),
        ({"params": {"state": "x"}}, "sets itself"),
        ({"params": {"max_age": 1}}, "not text"),
        ({"scopes": [1]}, "scopes must be"),
        ({"store": "folder"}, "FileStore"),
        ({"account": None}, "account must be text"),
        ({"login_timeout": 0}, "login_timeout"),
        ({"auth_method": "basic"}, "auth_method"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        OAuth(**options)


def test_a_hubs_listing_finds_a_login_that_was_made_after_a_refusal(open_hub, server):
    hub = open_hub({"s": server.url}, auth=OAuth(interactive=False))
    assert hub.list_tools() == []
    login(server.url)
    assert [tool.name for tool in hub.list_tools()] == ["s__echo"]


def test_it_also_finds_one_with_a_scope_that_was_lacking(open_hub, server):
    login(server.url)
    challenge = f'{server.challenge}, error="insufficient_scope", scope="read"'
    server.routes["/mcp"] = lambda request: (403, "", {"WWW-Authenticate": challenge})
    hub = open_hub({"s": server.url}, auth=OAuth(interactive=False))
    assert hub.list_tools() == []
    server.routes["/mcp"] = server.guard
    login(Http(server.url, auth=OAuth(scopes="read")))
    assert [tool.name for tool in hub.list_tools()] == ["s__echo"]
