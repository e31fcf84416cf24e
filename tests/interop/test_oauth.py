"""Logins at npm oidc-provider, through headless Chromium, for a server on the official SDK."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from joserfc import jwk

from mcpdial import AuthError, Client, Http
from mcpdial.auth import ClientCredentials, FileStore, MemoryStore, OAuth, login, logout
from tests import peers
from tests.auth.fakes import Protected, approve
from tests.interop.servers import listening
from tests.support import eventually, free_port

HERE = Path(__file__).parent
LIFE = 4
KEY = jwk.generate_key("EC", "P-256")
MACHINE = {"grant_types": ["client_credentials"], "response_types": [], "redirect_uris": []}
CLIENTS = [
    MACHINE | {"client_id": "server", "client_secret": "server-secret"},
    MACHINE | {"client_id": "with secret", "client_secret": "s3cret:+%/ &"},
    MACHINE
    | {
        "client_id": "with-key",
        "token_endpoint_auth_method": "private_key_jwt",
        "jwks": {"keys": [KEY.as_dict(private=False)]},
    },
]
PROGRAM = """
import sys
from mcpdial import Client, Http
from mcpdial.auth import OAuth

with Client(Http(sys.argv[1], auth=OAuth())) as client:
    for tool in sys.stdin:
        print(client.call_tool(tool.strip()).text, flush=True)
"""


@pytest.fixture
def issuer(servers):
    port, settings = free_port(), json.dumps({"life": LIFE, "clients": CLIENTS, "needsNonce": True})
    command = [*peers.NODE, HERE / "oauth_provider.mjs", peers.NODE_MODULES, str(port), settings]
    servers.enter_context(listening(command, port))
    return f"http://127.0.0.1:{port}"


@pytest.fixture
def url(servers, issuer):
    port = free_port()
    servers.enter_context(listening([peers.program("mcp2"), HERE / "oauth_server.py", str(port), issuer], port))
    return f"http://127.0.0.1:{port}/mcp"


@pytest.fixture
def user(tmp_path):
    """Starts programs as one user. `pages` has a line for each time that their browser was used."""
    assert shutil.which("chromium"), "Install Debian's chromium package."
    (pages := tmp_path / "pages").touch()
    browser = shlex.join([sys.executable, str(HERE / "oauth_browser.py"), str(pages)])
    env = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path), "BROWSER": f"{browser} %s &"}
    programs = []

    def start(url):
        command = [sys.executable, "-c", PROGRAM, url]
        programs.append(
            each := subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
        )
        return lambda tool: print(tool, file=each.stdin, flush=True) or each.stdout.readline().split()

    yield SimpleNamespace(start=start, env=env, pages=lambda: pages.read_text().splitlines())
    for program in programs:
        program.kill()
        program.communicate()


def test_log_in_once_and_stay_logged_in(url, user):
    name, first = user.start(url)("whoami")
    assert name == "ann"
    assert eventually(user.pages, 30) == ["You can close this tab, and go back to the program."]

    # The provider rotates refresh tokens, and ends the login if it sees one twice.
    programs, tokens = [user.start(url) for _ in range(5)], {first}
    for _ in range(2):
        assert [call("whoami")[0] for call in programs] == ["ann"] * 5
        time.sleep(LIFE)
        answers = [call("whoami") for call in programs]
        assert all(name == "ann" and token not in tokens for name, token in answers)
        tokens.update(token for _, token in answers)
    assert len(user.pages()) == 1


def test_a_second_login_keeps_the_registered_client(url, user, tmp_path):
    command, logins = [sys.executable, "-c", f"import mcpdial.auth; mcpdial.auth.login({url!r})"], []
    for _ in range(2):
        subprocess.run(command, env=user.env, check=True, timeout=120)
        (file,) = tmp_path.glob("mcpdial/logins/*.json")
        logins += json.loads(file.read_text())["logins"]
    first, second = logins
    assert first["client"] == second["client"] and first["access_token"] != second["access_token"]
    eventually(lambda: len(user.pages()) == 2, 30)


def assert_logout_revokes(url, folder, caplog):
    """A copy of the login works before the logout. After it, neither of its tokens does."""
    target = Http(url, auth=OAuth(store=FileStore(folder), interactive=False))
    with Client(target) as client:
        client.list_tools()
    (file,) = folder.glob("*.json")
    record = json.loads(file.read_text())
    assert record["logins"][0]["refresh_token"]
    del record["logins"][0]["provider"]["revocation_endpoint"]  # as the first release stored it
    file.write_text(json.dumps(record))
    assert logout(target)
    assert "not revoked" not in caplog.text
    file.write_text(json.dumps(record))
    with pytest.raises(AuthError, match="invalid_grant"):
        Client(target).connect()


def test_logout_revokes(url, user, tmp_path, caplog):
    assert user.start(url)("whoami")[0] == "ann"
    eventually(user.pages, 30)
    assert_logout_revokes(url, tmp_path / "mcpdial" / "logins", caplog)


@pytest.mark.parametrize("peer", ["mcp1.30", "mcp2"])
def test_logout_revokes_at_the_sdks_own_provider(servers, peer, tmp_path, caplog):
    port = free_port()
    servers.enter_context(listening([peers.program(peer), HERE / "oauth_sdk_provider.py", str(port)], port))
    url = f"http://127.0.0.1:{port}/mcp"
    login(Http(url, auth=OAuth(store=FileStore(tmp_path), redirect=approve, redirect_uri="http://localhost:3000/back")))
    assert_logout_revokes(url, tmp_path, caplog)


@pytest.mark.parametrize(
    "client",
    [
        {"client_id": "with secret", "client_secret": "s3cret:+%/ &"},
        {"client_id": "with-key", "private_key": KEY.as_pem(private=True).decode()},
    ],
    ids=["secret", "key"],
)
def test_client_credentials(url, issuer, client):
    with Client(Http(url, auth=ClientCredentials(issuer=issuer, **client))) as connected:
        assert connected.call_tool("whoami").text.startswith(client["client_id"])


@pytest.mark.parametrize("peer", ["mcp1.30", "mcp2"])
def test_a_server_that_uses_the_sdks_own_provider(servers, peer):
    port, pages = free_port(), []
    servers.enter_context(listening([peers.program(peer), HERE / "oauth_sdk_provider.py", str(port)], port))
    options = {"store": MemoryStore(), "redirect_uri": "http://localhost:3000/back"}
    auth = OAuth(redirect=lambda page: pages.append(page) or approve(page), **options)

    def logins_and_clients_after_losing(*tables):
        with Client(Http(f"http://127.0.0.1:{port}/mcp", auth=auth)) as client:
            client.call_tool("forget", {"tables": tables})
            client.call_tool("forget", {"tables": []}).raise_for_error()
        return len(pages), len({urllib.parse.parse_qs(page)["client_id"][0] for page in pages})

    assert logins_and_clients_after_losing("access") == (1, 1)
    assert logins_and_clients_after_losing("access", "refresh") == (2, 1)
    assert logins_and_clients_after_losing("access", "refresh", "clients") == (3, 2)


class Introspecting(Protected):
    """The SDK has no DPoP, so this server checks proofs against the key that the provider has bound."""

    def __init__(self, issuer):
        super().__init__(SimpleNamespace(issuer=issuer, access_tokens=self))
        self.metadata = {"dpop_bound_access_tokens_required": True, "scopes_supported": ["tools"]}

    def get(self, token):
        form = urllib.parse.urlencode({"token": token, "client_id": "server", "client_secret": "server-secret"})
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{self.provider.issuer}/token/introspection", form.encode(), 30) as answer:
            about = json.load(answer)
        return {"expires": about["exp"], "dpop_jkt": about["cnf"]["jkt"]} if about["active"] else None

    def guard(self, request):
        return super().guard(request) if "Authorization" in request.headers else (401, "")


def test_dpop_with_nonces_across_a_restart(issuer, user):
    with closing(Introspecting(issuer)) as server:
        scheme, first = user.start(server.url)("echo")
        time.sleep(LIFE)
        scheme_later, second = user.start(server.url)("echo")
    assert scheme == scheme_later == "DPoP" and first != second
    assert len(eventually(user.pages, 30)) == 1
