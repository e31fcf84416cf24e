import json
import socket
import threading
from pathlib import Path

import pytest
from joserfc import jwk

from mcpdial import Client, Http
from mcpdial.auth import OAuth, alogout, login, logout
from tests.auth.fakes import PROVIDER_METADATA, Provider
from tests.support import eventually


def live_tokens(provider):
    return [*provider.refresh_tokens, *provider.access_tokens]


def test_both_tokens_are_revoked(runtime, server, provider, file, caplog):
    tokens, server.requests = live_tokens(provider), []
    assert runtime.run(alogout if runtime.is_async else logout, server.url) is True
    assert [each.fields["token"] for each in provider.seen("/revoke")] == tokens
    assert not (live_tokens(provider) or file.exists() or server.requests or "revoked" in caplog.text)


def test_nothing_is_sent_without_revoke(server, provider, file):
    provider.requests.clear()
    assert logout(server.url, revoke=False) is True
    assert not (provider.requests or file.exists())


def test_a_login_of_format_1_is_revoked(server, provider, file):
    (released,) = Path(__file__).with_name("format_1").iterdir()
    file.write_text(released.read_text().replace("https://auth.example", provider.origin))
    provider.clients = {"app": {"secret": "not-a-real-secret"}}
    provider.refresh_tokens = {json.loads(file.read_text())["logins"][0]["refresh_token"]: {}}
    assert logout(server.url)
    assert (provider.refresh_tokens, len(provider.seen("/revoke"))) == ({}, 1)  # its access token has expired


@pytest.mark.parametrize("proof", ["client_secret_basic", "client_secret_post", "key", "key for the endpoint"])
def test_a_configured_client_proves_who_it_is(server, provider, proof):
    key = jwk.generate_key("EC", "P-256")
    client, options = {"secret": "s3cret"}, {"client_secret": "s3cret", "auth_method": proof}
    if proof.startswith("key"):
        client, options = {"key": key}, {"private_key": key.as_dict(private=True)}
    if proof == "key for the endpoint":
        client["aud"] = options["key_audience"] = provider.metadata["token_endpoint"]
    provider.clients["app"] = client
    login(target := Http(server.url, auth=OAuth(client_id="app", issuer=provider.issuer, **options)))
    if "aud" in client:
        client["aud"] = provider.metadata["revocation_endpoint"]
    assert logout(target)
    assert live_tokens(provider) == []


def test_each_issuer_gets_only_its_own_tokens_and_secret(server, provider, site):
    provider.clients["app"] = {}
    login(Http(server.url, auth=OAuth(client_id="app")))
    server.provider = second = site(Provider)
    second.clients["app"] = {"secret": "s3cret"}
    login(target := Http(server.url, auth=OAuth(client_id="app", client_secret="s3cret", issuer=second.issuer)))
    tokens = live_tokens(provider)
    assert logout(target)
    sent = [(each.fields["token"], each.headers["Authorization"]) for each in provider.seen("/revoke")]
    assert sent == [(token, None) for token in tokens]
    assert live_tokens(provider) == live_tokens(second) == []


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "cannot reach"),
        ((200, "", {"Content-Length": 10}), "no answer in 1 s"),
        ((503, ""), "HTTP 503"),
        ((200, {"error": "invalid_client"}), "invalid_client"),
        (lambda request: (400, {"error": "no", "error_description": request.fields["token"]}), "no: ***"),
    ],
    ids=["down", "silent", "failing", "refusing", "quoting"],
)
def test_a_failure_is_told_and_the_login_forgotten(server, provider, file, caplog, monkeypatch, answer, cause):
    if cause.startswith("no answer"):
        monkeypatch.setattr("mcpdial.auth.commands.REVOKE_TIMEOUT", 1)
    provider.routes["/revoke"] = answer
    if answer is None:
        provider.close()
    assert logout(server.url) is True
    assert not file.exists()
    assert "has not revoked the refresh token and the access token" in caplog.text and cause in caplog.text
    assert not any(token in caplog.text for token in live_tokens(provider))


def test_a_name_that_never_resolves_does_not_hold_up_a_logout(server, provider, caplog, monkeypatch):
    def getaddrinfo(*args, **options):
        has_returned.wait(30)
        is_over.set()
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure")

    has_returned, is_over = threading.Event(), threading.Event()
    provider.metadata["revocation_endpoint"] = "https://auth.example/revoke"
    login(server.url)
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr("mcpdial.auth.commands.REVOKE_TIMEOUT", 0.5)
    assert logout(server.url) and not is_over.is_set()
    has_returned.set()
    assert "no answer in 0.5 s" in caplog.text


def test_a_provider_without_revocation(server, provider, caplog):
    del provider.metadata["revocation_endpoint"]
    login(server.url)
    assert logout(server.url)
    assert "lists no revocation endpoint" in caplog.text


@pytest.mark.parametrize(("code", "is_told"), [("invalid_token", False), ("unsupported_token_type", True)])
def test_a_provider_that_takes_only_the_refresh_token(server, provider, file, caplog, code, is_told):
    provider.once["/revoke"].extend([provider.revoke, (400, {"error": code})])
    logout(server.url)
    assert provider.refresh_tokens == {}
    assert ("has not revoked the access token," in caplog.text) == is_told


@pytest.mark.parametrize("way", ["redirect", "metadata of another issuer"])
def test_tokens_go_to_no_other_provider(server, provider, site, caplog, way):
    other = site(Provider)
    if way == "redirect":
        provider.routes["/revoke"] = (307, "", {"Location": f"{other.origin}/revoke"})
        login(server.url)
    else:
        del provider.metadata["revocation_endpoint"]
        login(server.url)
        provider.routes[PROVIDER_METADATA] = other.routes[PROVIDER_METADATA]
    assert logout(server.url)
    assert other.requests == [] and "has not revoked" in caplog.text


def test_the_tokens_of_a_refresh_under_way_are_the_ones_revoked(server, provider, file, age, caplog, monkeypatch):
    def slow(request):
        eventually(lambda: "waiting for another client" in caplog.text)
        return provider.token(request)

    monkeypatch.setattr("mcpdial.auth.repository.LOCK_WARNING", 0)
    age()
    provider.once["/token"].append(slow)
    server.routes["/mcp"] = server.answer
    client = Client(Http(server.url, auth=OAuth(interactive=False)))
    (thread := threading.Thread(target=client.connect)).start()
    eventually(lambda: provider.grants("refresh_token"))
    logout(server.url)
    thread.join(30)
    client.close()
    assert len(provider.seen("/revoke")) == 2 and live_tokens(provider) == []
