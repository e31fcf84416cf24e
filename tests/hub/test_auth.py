import json
import threading
import time
from contextlib import closing

import pytest

from mcpdial import AuthError, ConfigError, Http, Hub, Stdio, Toolbox
from mcpdial.auth import Bearer, MemoryStore, OAuth
from mcpdial.testing.demo import demo
from tests.auth.fakes import Person, Protected, Provider
from tests.support import eventually
from tests.support.clock import ManualClock


@pytest.fixture
def person(monkeypatch):
    monkeypatch.setenv("BROWSER", "false")
    monkeypatch.setattr("webbrowser.open", person := Person())
    return person


@pytest.fixture
def protected(servers):
    return servers.enter_context(closing(Protected(servers.enter_context(closing(Provider())))))


def test_a_files_server_can_log_in(open_hub, protected, person, tmp_path):
    (path := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"api": {"url": protected.url}}}))
    assert isinstance(open_hub(path).status()["api"].error, AuthError)
    hub = open_hub(path, per_server={"api": {"auth": OAuth(store=MemoryStore())}})
    assert hub.call_tool("api__echo").text.startswith("Bearer ")
    assert len(person.pages) == 1


def test_the_hubs_login_serves_only_servers_with_no_credentials(open_hub, protected, person):
    given = {
        "bare": protected.url,
        "header": Http(protected.url, {"authorization": "Bearer wrong"}),
        "own": Http(protected.url, auth=Bearer("wrong")),
        "never": protected.url,
        "local": demo,
    }
    hub = open_hub(given, auth=OAuth(store=MemoryStore()), per_server={"never": {"auth": None}})
    assert [name for name, each in hub.status().items() if each.state == "ready"] == ["bare", "local"]
    assert len(person.pages) == 1


def test_a_token_is_never_for_all_servers_or_for_a_process(open_hub):
    with pytest.raises(ConfigError, match="per_server"):
        Hub({}, auth=Bearer("token"))
    hub = open_hub({"s": Stdio("any")}, per_server={"s": {"auth": Bearer("token")}})
    assert "only to a server at a URL" in str(hub.status()["s"].error)


def test_a_slow_login_holds_up_no_other_server(open_hub, protected, person, monkeypatch):
    go = threading.Event()
    monkeypatch.setattr("webbrowser.open", lambda url: go.wait(20) and person(url))
    hub = open_hub({"api": protected.url, "demo": demo}, auth=OAuth(store=MemoryStore()), patience=0.2)
    eventually(lambda: hub.status()["demo"].state == "ready")
    assert (hub.call_tool("demo__echo", {"text": "x"}).text, hub.status()["api"].state) == ("x", "connecting")
    go.set()
    eventually(lambda: hub.status()["api"].state == "ready")


def test_a_toolboxs_timeout_stops_while_a_person_logs_in(protected, person, monkeypatch):
    with Hub({"api": protected.url}, auth=OAuth(store=MemoryStore())) as hub:
        box, clock = Toolbox(hub, "anthropic", approve=lambda call: True), ManualClock(monkeypatch)
        clock.advance(100)  # so that the tool is looked up again
        protected.provider.access_tokens.clear()
        protected.provider.refresh_tokens.clear()
        monkeypatch.setattr("webbrowser.open", lambda url: clock.advance(1) or time.sleep(0.4) or person(url))
        (message,) = box.run([{"type": "tool_use", "id": "c", "name": "api__echo", "input": {}}], timeout=0.2)
    assert message["content"][0]["content"][0]["text"].startswith("Bearer ")


def test_the_hubs_own_subscription_opens_no_browser(open_hub, scripted, protected, person):
    script = scripted("json")
    metadata = {"resource": script.target, "authorization_servers": [protected.provider.issuer]}
    script.on("GET", lambda request: request.http(200, json.dumps(metadata).encode()))
    script.on("subscriptions/listen", lambda request: request.http(401, headers={"WWW-Authenticate": "Bearer"}))
    hub = open_hub({"s": script.target}, auth=OAuth(store=MemoryStore()))
    assert (hub.call_tool("s__echo").text, person.pages, script.seen("GET")) == ("ok", [], [])
