import json
import os
import pickle
import shutil
import stat
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from joserfc import jwk

from mcpdial import AuthError, Client, ConfigError, Http
from mcpdial.auth import FileStore, MemoryStore, OAuth, Store, login, logout
from tests.auth.fakes import Protected

# As users have it on disk. A new format gets a folder of its own, and this one stays.
(FORMAT_1,) = Path(__file__).with_name("format_1").iterdir()


def call(url, **options):
    with Client(Http(url, auth=OAuth(**options))) as client:
        return client.call_tool("echo").text


@pytest.mark.skipif(sys.platform == "win32", reason="has no modes")
def test_only_the_user_can_read_the_files(server, logins):
    mask = os.umask(0)
    try:
        login(server.url)
    finally:
        os.umask(mask)
    assert stat.S_IMODE(logins.stat().st_mode) == 0o700
    assert {stat.S_IMODE(each.stat().st_mode) for each in logins.iterdir()} == {0o600}


def test_a_server_that_needs_no_login_leaves_no_trace(server, logins):
    server.routes["/mcp"] = server.answer
    assert call(server.url) == "nobody"
    assert not logins.parent.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged"),
        (b'{"version": 1, "logins": [{"provider"', "is damaged"),
        (b'{"version": 1, "logins": [{}]}', "is damaged"),
        (b'{"version": 1, "logins": [], "x": "\xff\xfe"}', "is damaged"),
        (b"[]", "is damaged"),
        (b'{"version": 2, "logins": {}}', "has format 2"),
    ],
)
def test_a_damaged_file_is_reported_and_kept(server, person, file, content, message):
    file.write_bytes(content)
    for action in (call, login, logout):
        with pytest.raises(AuthError, match=message) as caught:
            action(server.url)
        assert str(file) in str(caught.value)
    assert (file.read_bytes(), len(person.pages)) == (content, 1)


def test_a_file_damaged_while_a_client_runs_is_kept_too(connect, server, provider, file):
    client = connect(Http(server.url, auth=OAuth()))
    file.write_text("oops")
    provider.access_tokens.clear()
    with pytest.raises(AuthError, match="is damaged"):
        client.call_tool("echo")
    assert (file.read_text(), provider.grants("refresh_token")) == ("oops", 0)


def test_a_file_that_an_editor_has_saved(server, file):
    token = call(server.url)
    assert json.loads(file.read_text())["version"] == 1
    file.write_text(file.read_text(), "utf-8-sig", newline="\r\n")
    assert call(server.url, interactive=False) == token


def test_a_file_of_format_1_is_found_under_its_name(logins):
    shutil.copytree(FORMAT_1.parent, logins, copy_function=shutil.copyfile)  # wine 8 cannot run the default
    assert logout("https://mcp.example/mcp")


def test_a_file_of_format_1_still_serves(server, provider, file):
    text = FORMAT_1.read_text().replace("https://auth.example", provider.origin)
    file.write_text(text.replace("https://mcp.example", server.origin))
    (stored,) = json.loads(text)["logins"]
    provider.clients = {"app": {"secret": "not-a-real-secret"}}
    thumbprint = jwk.import_key(stored["dpop_key"]).thumbprint()
    provider.refresh_tokens = {stored["refresh_token"]: {"resource": server.url, "dpop_jkt": thumbprint}}
    assert call(server.url, interactive=False).startswith("DPoP access-")
    assert provider.seen("/token")[-1].fields["client_secret"] == "not-a-real-secret"
    (saved,) = json.loads(file.read_text())["logins"]
    assert saved.keys() == stored.keys()
    assert all(saved[name] == stored[name] for name in ("provider", "scopes", "client", "dpop_key"))


def test_a_half_written_draft_is_ignored(server, provider, file):
    file.with_suffix(".new").write_text(file.read_text()[:100])
    provider.access_tokens.clear()
    assert call(server.url, interactive=False).startswith("Bearer")
    assert not file.with_suffix(".new").exists()


def test_logins_are_kept_apart(site, server, provider, person):
    provider.clients["app"] = {}
    other = site(Protected, provider)
    tokens = [
        call(server.url),
        call(server.url, account="work"),
        call(server.url, client_id="app"),
        call(f"{server.url}?tenant=2"),
        call(other.url),
    ]
    assert len(set(tokens)) == len(person.pages) == 5
    assert {each.headers["Authorization"] for each in other.requests} == {None, tokens[-1]}
    assert call(server.url.replace("http", "HTTP") + "#top") == tokens[0]


def test_a_store_of_the_users_own(connect, runtime, server, provider, person, logins):
    texts = {}

    class Plain(Store):
        load, save, delete = texts.get, texts.__setitem__, texts.pop

    class Awaited(Plain):
        async def load(self, key):
            await runtime.sleep(0)
            return texts.get(key)

        async def save(self, key, text):
            await runtime.sleep(0)
            texts[key] = text

    kind = Awaited if runtime.is_async else Plain
    clients = [connect(Http(server.url, auth=OAuth(store=kind()))) for _ in range(3)]
    provider.access_tokens.clear()
    jobs = [client.start("call_tool", "echo") for client in clients]
    assert len({job.result().text for job in jobs}) == 1
    assert (len(person.pages), provider.grants("refresh_token"), len(texts)) == (1, 1, 1)
    assert logout(Http(server.url, auth=OAuth(store=Plain())))
    assert not (texts or logins.exists())


def test_a_store_whose_error_quotes_the_text_leaks_nothing(server, provider, caplog):
    class Quoting(MemoryStore):
        def save(self, key, text):
            texts.append(text)
            raise RuntimeError(f"no such column [parameters: {(key, text)}]")

    texts = []
    provider.routes["/register"] = (201, {"client_id": "app", "client_secret": "s3cret-s3cret"})
    provider.clients["app"] = {"secret": "s3cret-s3cret"}
    with pytest.raises(AuthError, match="no such column") as caught:
        call(server.url, store=Quoting(), dpop=True)
    said = "".join(traceback.format_exception(caught.value)) + caplog.text
    key = json.loads(texts[0])["logins"][0]["dpop_key"]["d"]
    secrets = [*provider.access_tokens, *provider.refresh_tokens, "s3cret-s3cret", key]
    assert [secret for secret in secrets if secret in said] == []


def test_the_wait_for_a_lock_has_a_deadline(server, provider, file, monkeypatch):
    monkeypatch.setattr("mcpdial.auth.repository.LOCK_TIMEOUT", 0.1)
    provider.access_tokens.clear()
    store, name = FileStore(), f"{file.stem}-tokens"
    assert store.try_lock(name)
    with pytest.raises(AuthError, match=r"locked for 0\.1 s"):
        call(server.url)
    store.unlock(name)
    assert call(server.url, interactive=False)


def test_a_folder_that_cannot_be_used_is_named(server, person, tmp_path):
    (file := tmp_path / "file").touch()
    with pytest.raises(ConfigError, match="needs a folder"):
        FileStore(file)
    with pytest.raises(AuthError, match=r"the login in .*file.*failed"):
        call(server.url, store=FileStore(file / "logins"))
    assert person.pages == []


def test_a_reader_and_a_writer_do_not_collide(tmp_path):
    store, done = FileStore(tmp_path), threading.Event()

    def read():
        seen = set()
        while not done.wait(0.001):
            seen.add(store.load("key"))
        return seen

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            for _ in range(100):
                store.save("key", "{}"), store.save("key", "{}"), store.delete("key")
        finally:
            done.set()
    assert "{}" in reading.result()


@pytest.mark.skipif(sys.platform != "win32", reason="an open file can be replaced")
def test_the_wait_for_an_open_file_has_a_deadline_and_loses_nothing(tmp_path):
    (store := FileStore(tmp_path)).save("key", "{}")
    with open(store.describe("key")), pytest.raises(PermissionError):
        store.save("key", '{"new": 1}')
    assert store.load("key") == '{"new": 1}'


def test_a_copy_of_a_memory_store_is_empty():
    (store := MemoryStore()).save("key", "s3cret")
    assert pickle.loads(pickle.dumps(store)).load("key") is None
    assert "s3cret" not in repr(store)
