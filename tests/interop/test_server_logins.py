"""Our server takes the tokens of npm oidc-provider, from clients that log in through headless Chromium."""

import json
import shutil
import subprocess
import sys
import time
import urllib.parse
import urllib.request
from contextlib import ExitStack, closing

import pytest

from mcpdial import Client, Http
from mcpdial.auth import ClientCredentials
from mcpdial.server import IntrospectionVerifier, JwtVerifier, User
from tests import peers
from tests.auth.fakes import Site
from tests.interop.oauth_browser import FLAGS
from tests.interop.servers import listening
from tests.interop.test_oauth import CLIENTS, HERE, user  # noqa: F401
from tests.server.callers import call
from tests.server.logins import by_name, key, served_fixture  # noqa: F401
from tests.support import STATELESS, eventually, free_port

TOOLS, ANSWERS = ["whoami", "refund", "whoami"], ["ann tools", "Refunded.", "ann refunds tools"]
SDK_CLIENT = HERE / "clients" / "python_sdk_login.py"
PROGRAM = """
import sys
from mcpdial import Client, Http
from mcpdial.auth import OAuth

with Client(Http(sys.argv[1], auth=OAuth()), protocol_version=sys.argv[2]) as client:
    for tool in sys.argv[3:]:
        print(client.call_tool(tool).text)
"""
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /shop/ {{ proxy_pass {origin}/; proxy_set_header Host $http_host; }}
    }}
}}
"""


class Provider:
    def __init__(self, stack, format, life=600):
        self._port, self._running = free_port(), stack.enter_context(ExitStack())
        self._settings = {"life": life, "clients": CLIENTS, "format": format, "scopes": ["tools", "refunds"]}
        self.url, self.format = f"http://127.0.0.1:{self._port}", format
        self.start()

    def start(self, key_name="first", **changes):
        self.stop()
        settings = self._settings | {"jwks": {"keys": [key(key_name, "RSA", 2048).as_dict(private=True)]}} | changes
        command = [*peers.NODE, HERE / "oauth_provider.mjs", peers.NODE_MODULES, str(self._port), json.dumps(settings)]
        self._running.enter_context(listening(command, self._port))

    def stop(self):
        self._running.close()

    def verifier(self, **options):
        if self.format == "jwt":
            return JwtVerifier(self.url, scopes="tools", **options)
        return IntrospectionVerifier(self.url, "server", "server-secret", scopes="tools", **options)

    def post(self, path, **form):
        form = urllib.parse.urlencode(form | {"client_id": "server", "client_secret": "server-secret"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            self.url + path, form.encode(), 30
        ) as answer:
            return answer.read()

    def token(self, resource):
        answer = self.post("/token", grant_type="client_credentials", scope="tools", resource=resource)
        return json.loads(answer)["access_token"]


def as_machine(claims):
    return User(claims["client_id"], claims["scope"])


def with_refund(shop):
    shop.server.tool(lambda: "Refunded.", name="refund", scopes="refunds")
    return shop


def answers_of(command, user, logins=2):  # noqa: F811
    done = subprocess.run(command, env=user.env, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stderr
    eventually(lambda: len(user.pages()) == logins, 30)
    return done.stdout.splitlines()


@pytest.mark.parametrize("format", ["jwt", "opaque"])
def test_our_client_logs_in_and_steps_up(format, version, servers, served, user):  # noqa: F811
    shop = with_refund(served(auth=Provider(servers, format).verifier()))
    assert answers_of([sys.executable, "-c", PROGRAM, shop.url, version, *TOOLS], user) == ANSWERS


@pytest.mark.parametrize("peer", ["mcp2", "mcp1.30", "ours"])
def test_a_client_logs_in_behind_nginx_under_a_prefix(peer, servers, served, user, tmp_path):  # noqa: F811
    url = f"http://127.0.0.1:{(port := free_port())}/shop/mcp"
    shop = with_refund(served(auth=Provider(servers, "jwt").verifier(), url=url))
    (tmp_path / "nginx.conf").write_text(NGINX.format(port=port, origin=shop.origin))
    nginx = shutil.which("nginx") or "/usr/sbin/nginx"
    servers.enter_context(listening([nginx, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"], port))
    if peer == "ours":
        assert answers_of([sys.executable, "-c", PROGRAM, url, STATELESS, *TOOLS], user) == ANSWERS
    elif peer == "mcp2":
        assert answers_of([peers.program(peer), SDK_CLIENT, url, *TOOLS], user) == ANSWERS
    else:  # it registers for its first scopes only, and this provider holds it to them
        assert answers_of([peers.program(peer), SDK_CLIENT, url, "whoami"], user, 1) == ANSWERS[:1]


@pytest.mark.parametrize("format", ["jwt", "opaque"])
def test_its_wrong_tokens_are_refused(format, servers, served):
    provider, other = Provider(servers, format), Provider(servers, "jwt")
    shop = served(auth=provider.verifier(to_user=as_machine))
    assert shop.who(provider.token(shop.url)) == "server tools"
    assert shop.who(provider.token(shop.origin + "/other")) == (401, "The token is for another audience")
    assert shop.who(other.token(shop.url))[0] == 401  # though it has the same key
    narrow = served(auth=other.verifier(algorithms=["ES256"]))
    assert "algorithm" in narrow.who(other.token(narrow.url))[1]
    provider.start(life=1)
    token = provider.token(shop.url)
    time.sleep(1.1)
    assert shop.who(token) == (401, "The token has expired" if format == "jwt" else "The token is not active")


def test_a_new_key_and_an_outage(servers, served):
    provider = Provider(servers, "jwt")
    shop, late = served(auth=provider.verifier()), served(auth=provider.verifier())
    assert shop.who(provider.token(shop.url)) == "server tools"
    provider.start("second")
    tokens = [provider.token(each.url) for each in (shop, shop, late)]
    assert shop.who(tokens[0]) == "server tools"
    provider.stop()
    assert (shop.who(tokens[1]), late.who(tokens[2])[0]) == ("server tools", 503)


def test_a_revoked_token_and_an_outage(servers, served):
    provider = Provider(servers, "opaque")
    shop = served(auth=provider.verifier(cache_time=0, to_user=as_machine))
    revoked, kept = provider.token(shop.url), provider.token(shop.url)
    assert shop.who(revoked) == "server tools"
    provider.post("/token/revocation", token=revoked)
    assert shop.who(revoked) == (401, "The token is not active")
    provider.stop()
    assert shop.who(kept)[0] == 503


def test_our_client_listens_on_past_its_tokens_end(version, servers, served):
    provider = Provider(servers, "jwt", life=3)
    shop = served(auth=provider.verifier())
    shop.server.resource("shop://hours", name="hours")(lambda: "Nine to five.")
    auth = ClientCredentials(issuer=provider.url, client_id="server", client_secret="server-secret")
    with Client(Http(shop.url, auth=auth), protocol_version=version) as client:
        with client.listen(resources=["shop://hours"]) as events:
            assert events.next(30).missed
            shop.server.updated("shop://hours")
            assert events.next(30).uri == "shop://hours"
        assert client.call_tool("whoami").text == "server tools"


PAGE = """<body><script>
const post = headers => fetch(%s, {method: 'POST', body: %s, headers: {'Content-Type': 'application/json',
    'MCP-Protocol-Version': '2026-07-28', 'Mcp-Method': 'tools/call', 'Mcp-Name': 'whoami', ...headers}});
(async () => {
    const challenge = (await post({})).headers.get('WWW-Authenticate');
    const answer = await (await post({Authorization: 'Bearer ann'})).json();
    return `${challenge.split(' ')[0]} ${answer.result.content[0].text}`;
})().catch(error => error.name).then(text => fetch('/report', {method: 'POST', body: JSON.stringify({text})}));
</script>"""


@pytest.mark.parametrize(("is_listed", "expected"), [(True, "Bearer ann"), (False, "TypeError")])
def test_a_page_in_chromium(is_listed, expected, servers, served, tmp_path):
    site = servers.enter_context(closing(Site()))
    shop = served(auth=by_name, origins=[site.origin] if is_listed else [])
    page = PAGE % (json.dumps(shop.url), json.dumps(json.dumps(call("whoami"))))
    site.routes = {"/": (200, page, {"Content-Type": "text/html"}), "/report": (200, "")}
    command = [shutil.which("chromium"), *FLAGS, f"--user-data-dir={tmp_path}", site.origin]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as chromium:
        try:
            assert eventually(lambda: site.seen("/report"), 90)[0].fields == {"text": expected}
        finally:
            chromium.terminate()
