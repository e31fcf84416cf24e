import contextvars
import itertools
import pickle
import subprocess
import sys

import pytest

from mcpdial import AuthError, Client, ConfigError, Http
from mcpdial.auth import Bearer


@pytest.fixture
def open_server(server):
    server.routes["/mcp"] = server.answer
    return server


def test_without_auth_a_401_says_what_to_do_and_opens_nothing(connect, server, person):
    with pytest.raises(AuthError, match=r"mcpdial\.auth\.OAuth\(\)") as caught:
        connect(server.url)
    assert caught.value.status == 401
    assert (person.pages, server.paths) == ([], ["/mcp"] * 2)


@pytest.mark.parametrize("token", ["token-123", " token-123\r\n", "Bearer token-123"])
def test_a_fixed_token_as_people_paste_it(connect, open_server, token):
    assert connect(Http(open_server.url, auth=Bearer(token))).call_tool("echo").text == "Bearer token-123"


def test_a_file_is_read_for_each_request(connect, open_server, tmp_path):
    (file := tmp_path / "token").write_text("first\n", "utf-8-sig")
    client = connect(Http(open_server.url, auth=Bearer(file)))
    assert client.call_tool("echo").text == "Bearer first"
    file.write_text("second")
    assert client.call_tool("echo").text == "Bearer second"
    file.unlink()
    with pytest.raises(ConfigError, match=r"Cannot read the bearer token from .*token"):
        client.call_tool("echo")


def test_a_function_runs_in_the_users_runtime(connect, runtime, open_server):
    async def fetch():
        await runtime.sleep(0)
        return "fetched"

    auth = Bearer(fetch if runtime.is_async else lambda: "fetched")
    assert connect(Http(open_server.url, auth=auth)).call_tool("echo").text == "Bearer fetched"


def test_a_function_sees_its_caller_and_results_are_cached_apart(open_server):
    user = contextvars.ContextVar("user", default="nobody")
    with Client(Http(open_server.url, auth=Bearer(user.get))) as client:
        for name in ("ann", "ann", "bob"):
            user.set(name)
            client.list_tools()
            assert client.call_tool("echo").text == f"Bearer {name}"
    lists = [each for each in open_server.requests if each.fields["method"] == "tools/list"]
    assert [each.headers["Authorization"] for each in lists] == ["Bearer ann", "Bearer bob"]


@pytest.mark.parametrize(("token", "requests"), [("fixed", 1), (None, 2)])
def test_a_refused_token_is_tried_again_only_if_it_has_changed(connect, server, token, requests):
    numbers = itertools.count()
    with pytest.raises(AuthError, match="did not accept"):
        connect(Http(server.url, auth=Bearer(token or (lambda: f"token-{next(numbers)}"))))
    assert [each.fields["method"] for each in server.requests] == ["server/discover"] * requests + [
        "initialize"
    ] * requests


def test_a_failing_function_is_not_taken_for_the_network(connect, server):
    def fetch():
        raise ConnectionError("the vault is down")

    with pytest.raises(AuthError, match="function for the bearer token failed: ConnectionError: the vault is down"):
        connect(Http(server.url, auth=Bearer(fetch)))


@pytest.mark.parametrize("token", ["", None, b"abc", "top secret", "secret\r\nX-Other: 1", "secrét"])
def test_what_is_no_token_is_refused_without_being_shown(token, server):
    with pytest.raises(ConfigError) as fixed:
        Bearer(token)
    with pytest.raises(ConfigError) as returned:
        Client(Http(server.url, auth=Bearer(lambda: token))).connect()
    assert "secr" not in f"{fixed.value}{returned.value}"
    assert server.requests == []


def test_the_token_stays_out_of_errors_and_reprs(connect, server):
    server.routes["/mcp"] = lambda request: (401, f"Bad: {request.headers['Authorization']}")
    target = Http(server.url, auth=Bearer("s3cret-token"))
    with pytest.raises(AuthError, match=r"Bad: Bearer \*\*\*") as caught:
        connect(target)
    assert "s3cret" not in f"{caught.value}{target.auth!r}"
    assert pickle.loads(pickle.dumps(target)) == target


def test_nothing_is_loaded_before_it_is_used():
    code = (
        "import sys, mcpdial; assert 'mcpdial.auth' not in sys.modules;"
        "import mcpdial.auth; mcpdial.auth.OAuth();"
        "assert not {'joserfc', 'filelock', 'aiohttp.web'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
