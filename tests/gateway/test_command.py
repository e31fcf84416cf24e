"""`mcpdial gateway`: its upstreams, its policy, and who may call it."""

import shlex
import sys
from contextlib import closing

import pytest

from mcpdial import AuthError, Client, Http, ServerError, Stdio
from mcpdial.cli.upstreams import _name_for
from mcpdial.gateway import Gateway, upstreams
from mcpdial.testing.demo import demo
from tests.auth.fakes import Protected, Provider
from tests.gateway.command import COUNTER, counter, counter_argument, gateway_fixture, servers_of, tool_names  # noqa: F401
from tests.server.logins import issuer_fixture  # noqa: F401
from tests.support import LEGACY, eventually, free_port
from tests.support.processes import is_alive

ANN, BOB = "key-of-ann-0123456789", "key-of-bob-0123456789"


def refusal(gateway, *words):
    return " ".join(gateway("gateway", *words, status=2).err.split())


def test_one_server_is_passed_through_and_ends_with_the_host(gateway, version):
    client = gateway.connect(counter_argument(), "-e", "COLOUR=green", protocol_version=version)
    assert (client.server_info.name, client.instructions) == ("counter", "It counts.")
    assert list(client.server_capabilities.to_dict()) == ["tools"]
    assert [client.call_tool("count").text for _ in range(2)] == ["1", "2"]
    assert client.call_tool("variable", {"name": "COLOUR"}).text == "green"
    pid = int(client.call_tool("pid").text)
    client.close()
    eventually(lambda: not is_alive(pid))


def test_several_are_named_as_for_any_command(gateway, servers):
    gateway.configure("own.json", notes=counter(disabledTools=["echo"]), unused=counter())
    url = servers.enter_context(demo.serve_http())
    client = gateway.connect("notes", counter_argument(), f"remote={url}?a=b", "demo", "--config", "own.json")
    eventually(lambda: servers_of(client) == {"notes", "counter", "remote", "demo"}, 30)
    assert {"notes__echo", "counter__echo"} & tool_names(client) == {"counter__echo"}
    assert client.call_tool("remote__add", {"a": 1, "b": 2}).text == "3"


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (Http("https://mcp.example.com/s3cret/mcp?key=1"), "example"),
        (Http("http://127.0.0.1:8000/mcp"), "server8000"),
        (Stdio("npx", "-y", "@scope/server-memory@1.2.3"), "memory"),
        (Stdio("uvx", "mcp-server-git", "--repository", "."), "git"),
        (Stdio("/usr/bin/python3.12", "tools/shop.py"), "shop"),
        (Stdio("node", "--token", "abcdefgh12345678", "index.js"), "server"),
    ],
)
def test_a_server_without_a_name_gets_a_plain_one(target, name):
    assert _name_for(target) == name


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "Name a SERVER, or give --config"),
        ("nobody", "There is no server 'nobody'"),
        ("--config gone.json", "gone.json"),
        ("demo demo", "Two servers would be called 'demo'"),
        ("demo a=demo -e A=1", "--env is for one SERVER"),
        ("a --config own.json -H A:1", "--header is for an HTTP server"),
        ("demo -H A:1", "--header is for an HTTP server"),
        ("http://127.0.0.1:1 -H 'A:${UNSET}'", "'UNSET', which is not set"),
        ("demo --no-auth", "--no-auth needs --http"),
        ("demo --http 0 --no-auth --host 0.0.0.0", "only on loopback"),
        ("demo --http 0 --no-auth --url https://example.com/mcp", "only on loopback"),
        ("demo --http 0 --no-auth --keys keys", "not both"),
        ("demo --http 0 --scope read", "need --issuer"),
        ("demo --http 0 --issuer http://127.0.0.1:1", "--issuer needs --url"),
        ("demo --http 0 --shared other", "no such upstream"),
        ("demo --http 0 --forward-header Cookie", "never passed on"),
    ],
)
def test_a_mistake_is_named(gateway, words, cause):
    gateway.configure("own.json", a=counter())
    assert cause in refusal(gateway, *shlex.split(words))


def test_a_header_takes_its_secret_from_a_variable(gateway, servers):
    provider = servers.enter_context(closing(Provider()))
    provider.access_tokens["given"] = {"expires": float("inf")}
    site = servers.enter_context(closing(Protected(provider)))
    gateway.env["AUTH_HEADER"] = "Bearer given"
    assert (
        gateway.connect(site.url, "--header", "Authorization:${AUTH_HEADER}").call_tool("echo").text == "Bearer given"
    )
    assert not [each for each in site.seen("/mcp") if "Mcpdial-Via" in each.headers]


def test_a_lone_process_is_waited_for_as_in_a_direct_connection(monkeypatch):
    monkeypatch.setattr(upstreams, "PATIENCE", 0.1)
    slow = Stdio(sys.executable, COUNTER, "1")
    with Client(Gateway(slow), protocol_version=LEGACY) as client:
        assert client.server_info.name == "counter" and "count" in tool_names(client)
    with Client(Gateway({"slow": Stdio(sys.executable, COUNTER, "60"), "demo": demo})) as client:
        eventually(lambda: servers_of(client) == {"demo"})


# Policy.


@pytest.mark.parametrize(
    ("words", "offered"),
    [("--read-only --deny 'p*'", {"variable", "echo"}), ("--allow 'e*' --allow pid", {"echo", "pid"})],
)
def test_what_is_not_offered_cannot_be_called(gateway, words, offered):
    client = gateway.connect(counter_argument(), *shlex.split(words))
    assert tool_names(client) == offered
    with pytest.raises(ServerError, match="Unknown tool"):
        client.call_tool("count")


def test_search(gateway):
    client = gateway.connect("a=" + counter_argument(), "b=" + counter_argument(), "--search")
    assert len(tool_names(client)) == 4
    eventually(lambda: "b__count" in client.call_tool("search_tools", {"query": "count"}).text)
    assert client.call_tool("call_tool", {"name": "b__count"}).text == "1"


def test_a_lazy_server_runs_only_while_it_is_used(gateway):
    starts = gateway.home / "starts"
    gateway.configure("own.json", a=counter(env={"STARTS": str(starts)}), b=counter())
    with Client(gateway.target("--config", "own.json", "--lazy")) as client:
        listed = tool_names(client)
    client = gateway.connect("--config", "own.json", "--stop-idle", "0.2")
    assert tool_names(client) == listed and len(starts.read_text().split()) == 1
    pid = int(client.call_tool("a__pid").text)
    eventually(lambda: not is_alive(pid))


# Who may call it.


def test_it_makes_a_token_and_keeps_it(gateway):
    starts = gateway.home / "starts"
    url = gateway.serve(counter_argument(), "-e", f"STARTS={starts}")
    token = gateway.token_file.read_text().strip()
    assert str(gateway.token_file) in gateway.errors() and token not in gateway.errors()
    assert gateway.token_file.stat().st_mode & 0o777 == 0o600
    eventually(starts.exists)  # before any caller comes
    for target in (url, Http(url, {"Authorization": f"Bearer {token[:-1]}"})):
        with pytest.raises(AuthError):
            Client(target).connect()
    assert gateway.call_at(url).call_tool("count").text == "1"
    assert gateway.call_at(gateway.serve(counter_argument()), token).call_tool("count").text == "1"


def test_a_token_of_format_1_and_a_damaged_one(gateway, request):
    token = (request.path.parent / "format_1" / "gateway-token").read_text()
    (file := gateway.folder / "token").write_text(token.replace("\n", "\r\n"), "utf-8-sig")
    assert gateway.call_at(gateway.serve(counter_argument(), "--token-file", file), token.strip()).list_tools()
    file.write_text("short")
    assert "Delete it to get a new one" in refusal(gateway, "demo", "--http", "0", "--token-file", file)
    assert file.read_text() == "short"


def test_no_auth_on_loopback(gateway):
    with Client(gateway.serve(counter_argument(), "--no-auth")) as client:
        assert client.call_tool("count").text == "1"
    assert not gateway.token_file.exists()


def test_the_users_of_a_file_of_keys_stay_apart(gateway):
    (gateway.folder / "keys").write_text(f"# The team\r\nann = {ANN}\r\n\r\nbob='{BOB}'\r\n", "utf-8-sig")
    url = gateway.serve(f"own={counter_argument()}", f"all={counter_argument()}", "--keys", "keys", "--shared", "all")
    ann, bob = gateway.call_at(url, ANN), gateway.call_at(url, BOB, protocol_version=LEGACY)
    assert [each.call_tool("own__count").text for each in (ann, bob, ann)] == ["1", "1", "2"]
    assert [each.call_tool("all__count").text for each in (ann, bob, ann)] == ["1", "2", "3"]
    assert not gateway.token_file.exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [(f"ann={ANN}\nbob={ANN}", "line 2: another user has this key"), (ANN, "line 1: write USER=KEY"), ("", "no keys")],
)
def test_a_bad_file_of_keys_is_not_quoted(gateway, text, cause):
    (gateway.folder / "keys").write_text(text)
    assert cause in (said := refusal(gateway, "demo", "--http", "0", "--keys", "keys")) and ANN not in said


@pytest.mark.parametrize("introspects", [False, True])
def test_the_users_of_an_issuer(gateway, issuer, introspects):
    url = f"http://127.0.0.1:{(port := free_port())}/mcp"
    words = [counter_argument(), "--url", url, "--issuer", issuer.url, "--scope", "use"]
    if introspects:
        words += ["--introspect-as", "gateway"]
        assert "MCPDIAL_CLIENT_SECRET" in refusal(gateway, *words, "--http", "0")
        gateway.env["MCPDIAL_CLIENT_SECRET"] = "s3cret"
    gateway.serve(*words, port=port)

    def count(user, scope="use"):
        token = issuer.token(url, sub=user, scope=scope)
        issuer.opaque[token] = issuer.claims(url, sub=user, scope=scope, active=True)
        return gateway.call_at(url, token).call_tool("count").text

    assert [count("ann"), count("bob"), count("ann")] == ["1", "1", "2"]
    with pytest.raises(AuthError):
        count("eve", "other")
    assert bool(issuer.seen("/introspect")) == introspects


def test_the_store_may_come_from_a_variable(gateway):
    gateway.env["MCPDIAL_STORE"] = "mysql://me:s3cret-word@127.0.0.1"
    assert "redis" in (said := refusal(gateway, "demo", "--http", "0")) and "s3cret" not in said
