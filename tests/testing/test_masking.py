"""A recording holds no credential, and replays without any."""

import base64
import json
import re
import sys
from typing import Annotated, Literal, TypedDict
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpdial import Asgi, Client, Stdio
from mcpdial.auth import Bearer
from mcpdial.testing import Context, NotRecordedError, Server, record, replay
from mcpdial.testing.masking import Masker
from mcpdial.testing.placeholders import PLACEHOLDER, fits
from tests.support.runtimes import BlockingProxy


@pytest.fixture
def path(tmp_path):
    return tmp_path / "recording.json"


class Key(TypedDict):
    api_key: Annotated[str, msgspec.Meta(pattern="^k3y-", max_length=12)]
    stage: Literal["production", "test"]


@pytest.fixture
def server(version):
    server = Server(versions=[version])

    @server.tool
    async def say(text: str = "", password: str | None = "", options: dict | None = None) -> str:
        return f"{text} {password}".strip()

    @server.tool
    async def headers(context: Context) -> str:
        context.log("info", seen := server.received_headers[-1])
        return json.dumps(seen)

    @server.tool
    async def issue_for_production() -> Key:
        return {"api_key": "k3y-0f-ann", "stage": "production"}

    @server.tool
    async def log_in(context: Context) -> str:
        given = await context.elicit("Password?", {"password": {"type": "string"}})
        await context.elicit("Sure?", {})
        return f"Welcome, {given.content['password']}"

    @server.resource("files://env")
    async def env() -> bytes:
        return b"DATABASE_URL=postgres://app:in-a-bl0b@db/app\n"

    return server


def test_headers_tokens_and_urls(runtime, connect, server, path):
    def program(target, secret):
        client = connect(target, log_level="info")
        results = [client.call_tool("headers", headers={"X-Call": secret("call")}).text]
        for n in range(70):  # more than a client remembers
            client.call_tool("say", {"text": secret(f"v{n}x")}, headers={"X-Call": secret(f"v{n}x")})
        ann = BlockingProxy(runtime, client.for_user("ann", auth=Bearer(secret("ann"))))
        results += [ann.call_tool("headers").text, client.call_tool("say", {"text": secret("urls")}).text]
        client.close()
        return results

    async def app(scope, receive, send):
        await server(scope | {"path": "/mcp"}, receive, send)

    url = "http://me:hush-user@localhost/hush0in0the0path0/mcp?key=hush%2Fquery"
    echoed = f"{url} hush/query hush-cookie"
    headers = {"X-Odd": "hush-header", "Cookie": "a=hush-cookie"}
    with record(Asgi(app, url, headers, Bearer("hush-bearer")), path) as target:
        live = program(target, lambda name: echoed if name == "urls" else f"hush-{name}-1")
    assert "Bearer hush-bearer" in live[0]
    assert not re.findall(r"hush.{9}", path.read_text())
    assert json.loads(live[0]).get("mcp-session-id", "none at all") not in path.read_text()
    replayed = program(replay(path), lambda name: echoed.replace("hush", "fake") if name == "urls" else f"no-{name}")
    assert json.loads(replayed[0]).keys() == json.loads(live[0]).keys()
    assert replayed[2] == echoed.replace("hush", "fake")


ECHO_ENVIRONMENT = """
import os, sys
from mcpdial.testing import Server
server = Server()
server.tool(lambda: repr([*os.environ.values(), *sys.argv]), name="dump")
server.run()
"""


def test_the_environment_and_the_command_line(path, monkeypatch):
    monkeypatch.setenv("INHERITED_TOKEN", "hush-inherited")
    env = {"ODD": 'hush-"quoted"', "DB_PASSWORD": "hushed", "CONFIG": '{"a": "hush-in-json"}', "LEVEL": "verbose"}
    arguments = ["--api-key", "hush-flag", "hush0positional0key"]
    real = Stdio(sys.executable, "-c", ECHO_ENVIRONMENT, *arguments, env=env, inherit_env=True)
    with record(real, path) as target, Client(target) as client:
        assert client.call_tool("dump").text.count("hush") >= 6
    assert not re.findall(r"hush[^k]{9}", path.read_text())
    monkeypatch.delenv("INHERITED_TOKEN")
    with Client(replay(path)) as client:
        assert "'verbose'" in client.call_tool("dump").text


@pytest.mark.parametrize("stand_in", ["another", "", None])
def test_an_argument_matches_whatever_stands_in_for_it(connect, server, path, stand_in):
    with record(server, path) as target:
        client = connect(target)
        for text, password in (("a", "tiger"), ("b", "tiger"), ("a", "abc")):
            client.call_tool("say", {"text": text, "password": password})
    assert "tiger" not in path.read_text()
    assert '"password": "abc"' not in path.read_text()
    client = connect(replay(path))
    said = client.call_tool("say", {"text": "a", "password": stand_in}).text
    assert said == f"a {'__SECRET_1__' if stand_in is None else stand_in}"
    with pytest.raises(NotRecordedError, match=r"differ in: params\.arguments\.") as info:
        client.call_tool("say", {"text": "b", "password": "not-the-same"})
    assert "not-the-same" not in str(info.value)
    assert client.call_tool("say", {"text": "b", "password": stand_in}).text.startswith("b")


def test_an_issued_key_can_be_passed_back_and_fits_its_schema(connect, server, path):
    def program(target):
        client = connect(target)
        issued = client.call_tool("issue_for_production").structured_content
        assert client.call_tool("say", {"text": f"use {issued['api_key']}!"}).text == f"use {issued['api_key']}!"
        return issued

    with record(Asgi(server, headers={"X-Stage": "production", "X-Parts": "properties required"}), path) as target:
        program(target)
    assert "k3y-0f-ann" not in path.read_text()
    assert program(replay(path)) == {"api_key": "__SECRET_1__", "stage": "production"}


def test_a_list_of_issued_keys_fits_its_schema(version, path):
    server = Server(versions=[version], objects_only=False)

    @server.tool
    async def keys() -> list[Key]:
        return [{"api_key": "k3y-0f-ann", "stage": "test"}]

    with record(server, path) as target, Client(target) as client:
        client.call_tool("keys")
    with Client(replay(path)) as client:
        assert "__SECRET_1__" in str(client.call_tool("keys").structured_content)


def test_one_issued_key_does_not_match_another(connect, server, path):
    @server.tool
    async def issue(user: str) -> dict:
        return {"token": f"{user}-1234567"}

    @server.tool
    async def who(api_key: str, token: str) -> str:
        return token[:3]

    def program(client, *users):
        issued = {user: client.call_tool("issue", {"user": user}).structured_content for user in users}
        return [client.call_tool("who", {"api_key": "k3y-0f-all"} | issued[user]).text for user in users]

    with record(server, path) as target:
        program(connect(target), "ann", "bob")
    assert program(connect(replay(path)), "bob", "ann") == ["bob", "ann"]


class Code(TypedDict):
    otp: Annotated[int, msgspec.Meta(ge=100_000)]
    account: int


def test_numbers_are_masked_and_replayed_as_numbers(connect, server, path):
    @server.tool
    async def unlock(pin: int, account: int) -> Code:
        return {"otp": 731_905, "account": account}

    @server.tool
    async def confirm(code: int) -> str:
        return f"Took {code}."

    def program(target, pin, account):
        client = connect(target)
        result = client.call_tool("unlock", {"pin": pin, "account": account})
        given = result.structured_content
        assert given == json.loads(result.text) and (given["account"], type(given["otp"])) == (account, int)
        assert client.call_tool("confirm", {"code": given["otp"]}).text == f"Took {given['otp']}."
        return client

    with record(server, path, secrets=["55556666"]) as target:
        program(target, 4821, 55556666)
    assert not re.search("4821|731905|55556666", path.read_text())
    client = program(replay(path), 1234, 77778888)
    with pytest.raises(NotRecordedError, match=r"differ in: params\.arguments\.account") as info:
        client.call_tool("unlock", {"pin": 1234, "account": 99990000})
    assert not re.search("1234|99990000", str(info.value))


@pytest.mark.parametrize(
    "value",
    [
        {"env": [{"name": "DB_PASSWORD", "value": "tiger-1984"}]},
        {"headers": [{"key": "X-Api-Key", "value": "tiger-1984"}]},
        {"set-cookie": ["sid=tiger-1984; Path=/"]},
        {"api_keys": ["tiger-1984"]},
        {"password": 19840000.0},
        '{"user": "ann", "pin": 1984}',
    ],
    ids=str,
)
def test_credentials_are_found_in_pairs_lists_and_numbers(value):
    assert "1984" not in str(Masker([value], [], []).mask(value))


def test_answers_and_sealed_state(connect, server, path):
    def log_in(target, password):
        def answer(params):
            return {"action": "accept", "content": {"password": password} if params.message == "Password?" else {}}

        return connect(target, on_elicitation=answer).call_tool("log_in").text

    with record(server, path) as target:
        log_in(target, "hush-answer")
    sent = {each["params"].get("requestState") for each in server.received if "params" in each} - {None}
    assert not [each for each in ("hush-answer", *sent) if each in path.read_text()]
    assert log_in(replay(path), "fake") == "Welcome, fake"


def test_a_blob(server, path):
    with record(server, path) as target, Client(target) as client:
        client.read_resource("files://env")
    with Client(replay(path)) as client:
        blob = client.read_resource("files://env").to_dict()["contents"][0]["blob"]
    assert base64.b64decode(blob) == b"DATABASE_URL=postgres://app:__SECRET_1__@db/app\n"


def test_a_masked_skill_fits_its_digest(server, path, tmp_path):
    (folder := tmp_path / "api").mkdir()
    (folder / "SKILL.md").write_text("---\nname: api\ndescription: It\n---\nSend API_KEY=y0ur-own-key")
    server.skills(folder)
    with record(server, path) as target, Client(target) as client:
        client.read_skill(skill := client.list_skills()[0])
    assert skill.resources[0].digest not in path.read_text()
    with Client(replay(path)) as client:
        assert client.read_skill(client.list_skills()[0]).text.endswith("API_KEY=__SECRET_1__")


def test_secrets_and_keep(server, path):
    arguments = {"text": "tiger tigers", "options": {"tiger": 1, "next_token": "page-two"}}
    with record(server, path, secrets=["tiger"], keep=["page-two"]) as target, Client(target) as client:
        client.call_tool("say", arguments)
    assert re.findall(r"tiger\w*|page-two", path.read_text()) == ["tigers", "page-two", "tigers"]
    with Client(replay(path)) as client:
        arguments = {"text": "lion tigers", "options": {"lion": 1, "next_token": "page-two"}}
        assert client.call_tool("say", arguments).text == "lion tigers"


@pytest.mark.parametrize(
    "value", [{"uri": "files://1", "name": "marianne.txt"}, {"action": "accept", "content": {"name": "marianne"}}]
)
def test_a_resources_name_or_an_answer_does_not_make_a_secret_a_word(value):
    assert "marianne" not in str(Masker([value], [], ["marianne"]).mask(value))


# Joined here, so that no scanner takes this file for a leak.
SHAPES = [prefix + "a1B2" * 9 for prefix in ("ghp_", "sk-", "xoxb-", "glpat-", "eyJhbGciOiJI.eyJzdWIiOiIx.")]


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [
        *(("It is ", shape, ", you see") for shape in SHAPES),
        ("İ Authorization: Bearer ", "0paque-value", "\n"),
        ("API_KEY=", "onlyletters", "\nDEBUG=1"),
        ("DB_USER=app\nDB_PASS=", "hunter2x", "\n"),
        ("Server=db;Uid=app;Pwd=", "hunter2x", ";"),
        ("AZURE_PAT=", "hunter2x", ""),
        ('Saved {"clientSecret": "', "only-letters", '"}'),
        ('{"user": "ann", "password": "', "two words", '"}'),
        ("https://a.test/x?page=2&access_token=", "t0ken%2F12", "&b=1"),
        ("Your token: ", "abc123def", "."),
        ('Saved {"password": "', "Tr0ub4&dor(3)", '", "user": "ann"}'),
        ("{'password': '", "two words", "', 'user': 'ann'}"),
        ("postgres://app:", "MyP@ssw0rd", "@db/app"),
        ("mysql://ann@shop:", "hunter2x", "@db,ann@a.test"),
        ("-----BEGIN PRIVATE KEY-----\n", "TUlJRXZR\nSUJBREFO", "\n-----END PRIVATE KEY-----\nKeep it safe"),
        (
            "-----BEGIN RSA PRIVATE KEY-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,1F\n\n",
            "TUlJRXZR",
            "\n-----",
        ),
        ("-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: GnuPG v2\n\n", "bFFPWUJH\nSUJBREFO\n=Ab3d", "\n-----END"),
        (r'PEM="-----BEGIN EC PRIVATE KEY-----\n', r"TUlJRXZR\nSUJBREFO\n", '-----END EC PRIVATE KEY-----"'),
    ],
)
def test_credentials_are_found_in_text(before, secret, after):
    text = before + secret + after
    assert Masker([text], [], []).mask(text) == f"{before}__SECRET_1__{after}"


@pytest.mark.parametrize(
    "value",
    [
        "token = get_token(user1)\nconnect(password=self.password)",
        "token=" * 50_000 + "(",
        "Write it as postgres://user:password@host.",
        '{"blog":"https://a.test","email":"marianne@a.test"}',
        '{"url":"http://localhost:3000","email":"ann@a.test"}',
        "web,http://localhost:3000,ann@a.test",
        'print("password: ", given, "is wrong")',
        "The token: expired. Use Bearer authentication.",
        "PWD=/home/app1 bypass=level2",
        "task-sk-this-is-a-long-name-of-a-branch",
        {"token": "ETH", "key": "PROJ-12345", "max_tokens": 100, "token_type": "refresh_token", "password": ""},
        {"tokens": ["tokenization", "matters"], "secrets": ["DB_PASSWORD"], "pin": 13, "max_tokens": 10_000_000},
        {"properties": {"password": {"type": "string", "description": "The password"}}},
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_only_speaks_of_credentials_is_left(value):
    assert Masker([value], [], []).mask(value) == value


SECRETS = st.lists(st.text('ab1/"é+.', min_size=8, max_size=12), min_size=1, max_size=30)


@given(SECRETS, st.data())
def test_no_spelling_is_left_and_the_original_fits(secrets, data):
    forms = [form for each in secrets for form in (each, json.dumps(each)[1:-1], quote(each, safe=""))]
    text = " | ".join(data.draw(st.lists(st.sampled_from([*forms, "plain"]), max_size=8)))
    masked = Masker([text], [], secrets).mask(text)
    assert set(PLACEHOLDER.sub("plain", masked).split(" | ")) <= {"plain", ""}
    assert fits(masked, text, {}, {})
    assert not fits(f"{masked} x", f"{text} y", {}, {})


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("DB_PASSWORD=p&hush-1!\nLEVEL=verbose", "\nLEVEL=verbose"),
        ("password: hush-1;hush&hush", "password: "),
        ("Server=db;Pwd=hush-1&hush;User Id=ann", ";User Id=ann"),
        ("/in?password=hush-1&next=home", "&next=home"),
        ("/in?password=hush-1&amp;next=home", "&amp;next=home"),
    ],
)
def test_an_unquoted_password_may_have_a_separator_in_it(path, text, kept):
    (server := Server()).tool(lambda: text, name="show")
    with record(server, path) as target, Client(target) as client:
        client.call_tool("show")
    assert "hush" not in path.read_text()
    with Client(replay(path)) as client:
        assert kept in client.call_tool("show").text
