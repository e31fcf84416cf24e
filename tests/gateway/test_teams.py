"""Several users of one gateway."""

import json
import sys

import pytest

from mcpdial import Asgi, Client, ConfigError, Http, ServerError, Stdio
from mcpdial.auth import Bearer
from mcpdial.gateway import Gateway, upstreams
from mcpdial.server import User
from tests.gateway.served import COUNTER, answering, behind_fixture, front_fixture, pool_fixture, shop  # noqa: F401
from tests.support import LEGACY, STATELESS, calling, eventually, save
from tests.support.processes import is_alive
from tests.support.redis import redis_fixture  # noqa: F401
from tests.support.scripted import notification, text


def pid_of(client):
    return int(client.call_tool("pid").text)


def test_each_has_a_process_unless_it_is_shared(front):
    served = front({"own": COUNTER, "all": COUNTER}, team=True, shared=["all"])
    callers = [served.client(STATELESS, "ann"), served.client(LEGACY, "bob"), served.client(LEGACY, "ann")]
    assert [each.call_tool("own__count").text for each in callers] == ["1", "1", "2"]
    assert [each.call_tool("all__count").text for each in callers] == ["1", "2", "3"]


def test_also_when_middleware_says_who_they_are(front):
    async def identify(request, call_next):
        request.user = User(request.headers["x-user"])
        return await call_next(request)

    served = front(COUNTER, middleware=[identify])
    names = ["ann", "bob", "owner", "ann"]
    assert [served.client(headers={"X-User": each}).call_tool("count").text for each in names] == ["1", "1", "1", "2"]


def test_each_has_a_legacy_session_and_hears_only_that(front, legacy):
    def call(request):
        request.emit(notification("notifications/message", level="error", data=request.params["arguments"]["n"]))
        return text("ok")

    legacy.on("tools/call", call)
    served, heard = front(legacy.target, team=True), {"ann": [], "bob": []}
    for name, client in {name: served.client(LEGACY, name, on_log=heard[name].append) for name in heard}.items():
        client.call_tool("echo", {"n": name})
    assert {name: [each.data for each in eventually(heard[name].copy)] for name in heard} == {
        "ann": ["ann"],
        "bob": ["bob"],
    }
    assert (
        len(
            {each.headers["Mcp-Session-Id"] if each.headers else each._connection for each in legacy.seen("tools/call")}
        )
        == 2
    )


def test_a_server_in_the_same_process_gives_each_a_session(front, pool):
    served = front(shop(), team=True, protocol_version=LEGACY)
    clients = {name: served.client(user=name, on_elicitation=answering(name)) for name in ("ann", "bob")}
    names = ["ann", "bob"] * 6
    assert list(pool.map(lambda name: clients[name].call_tool("ask").text, names)) == names


def test_an_idle_process_ends_although_its_user_listens(front, version):
    client = front(COUNTER, team=True, stop_idle=0.2).client(version, "ann")
    with client.listen(tools=True):
        first = pid_of(client)
        eventually(lambda: not is_alive(first))
        assert pid_of(client) != first


def test_at_the_cap_the_longest_idle_makes_room_although_its_user_listens(front, servers, version):
    served, pids = front(COUNTER, team=True, max_users=2), []
    for name in ("ann", "bob", "cy", "di"):
        client = served.client(version, name)
        servers.enter_context(client.listen(tools=True))
        pids.append(pid_of(client))
    eventually(lambda: [is_alive(each) for each in pids] == [False, False, True, True])


def test_at_the_cap_no_call_is_cut_short(front, scripted, pool):
    (script := scripted("stdio")).once("tools/call", lambda _: None)
    served = front(script.target, team=True, max_users=1)
    held = pool.submit(served.client(user="ann").call_tool, "echo")
    request, bob = script.wait_for("tools/call"), served.client(user="bob")
    assert bob.call_tool("echo").text == "The server 'upstream' is unavailable. Nothing was run."
    request.result(text("kept"))
    assert (held.result(20).text, bob.call_tool("echo").text) == ("kept", "ok")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_gives_each_users_credentials(front, servers, behind, is_async):
    def credentials(user):
        if user.id == "broken":
            raise KeyError("the vault's password")
        return {"a": {"auth": Bearer(f"{user.id} at a".replace(" ", "-"))}} if user.id != "cy" else None

    async def credentials_later(user):
        return credentials(user)

    urls = {name: servers.enter_context(shop(auth=User if name == "a" else None).serve_http()) for name in "ab"}
    served = front(urls, team=True, credentials=credentials_later if is_async else credentials, protocol_version=behind)
    for name in ("ann", "bob"):
        client, asked = served.client(user=name), {"name": "authorization"}
        assert [client.call_tool(f"{each}__header", asked).text for each in "ab"] == [f"Bearer {name}-at-a", "none"]
    without = served.client(user="cy")
    assert not [each for each in without.list_tools() if each.name.startswith("a__")]
    assert "wants credentials" in without.call_tool("a__whose").text
    with pytest.raises(ServerError, match="failed unexpectedly") as raised:
        served.client(user="broken").list_tools()
    assert "vault" not in str(raised.value)


@pytest.mark.parametrize("given", [{"CRM": {"auth": Bearer("anns")}}, {"auth": Bearer("anns")}])
def test_credentials_under_a_wrong_name_are_not_replaced_by_the_owners(front, scripted, caplog, given):
    script = scripted("json")
    served = front({"crm": Http(script.target, auth=Bearer("owners"))}, team=True, credentials=lambda user: given)
    with pytest.raises(ServerError, match="failed unexpectedly"):
        served.client(user="ann").call_tool("echo")
    assert script.seen("tools/call") == [] and "the upstreams are: crm" in caplog.text


def test_credentials_may_name_a_disabled_server(scripted, tmp_path):
    url, file = scripted("json").target, tmp_path / "own.json"
    servers = {"on": {"url": url}, "off": {"url": url, "disabled": True}}
    save(file, json.dumps({"mcpServers": servers}))
    options = {"auth": User, "credentials": lambda user: {"off": {"auth": Bearer("anns")}}, "lists_folder": tmp_path}
    for gateway in (Gateway(servers, **options), Gateway.from_config(file, **options)):
        with Client(Asgi(gateway, auth=Bearer("ann"))) as client:
            assert client.call_tool("echo").text == "ok"


def test_a_user_who_listens_follows_a_new_server_with_their_own_credentials(scripted, servers, tmp_path, monkeypatch):
    monkeypatch.setattr(upstreams, "POLL_INTERVAL", 0.02)
    script, file, own = scripted("json", STATELESS), tmp_path / "own.json", {}
    save(file, json.dumps({"mcpServers": {}}))
    gateway = Gateway.from_config(file, auth=User, credentials=lambda _: own, lists_folder=tmp_path, lazy=False)
    client = servers.enter_context(Client(Asgi(gateway, auth=Bearer("ann"))))
    with client.listen(tools=True) as events:
        own["crm"] = {"headers": {"Authorization": "Bearer anns"}}
        save(file, json.dumps({"mcpServers": {"crm": {"url": script.target}}}))
        assert events.next(20)
        eventually(
            lambda: "Bearer anns" in [each.headers.get("authorization") for each in script.seen("subscriptions/listen")]
        )


def test_a_call_under_way_does_not_reach_a_new_server_with_the_owners_credentials(
    scripted, servers, pool, tmp_path, monkeypatch
):
    monkeypatch.setattr(upstreams, "POLL_INTERVAL", 0.02)
    slow, crm, file, own = scripted("json"), scripted("json", LEGACY), tmp_path / "own.json", {}
    slow.on("tools/call", lambda request: None)
    save(file, json.dumps({"mcpServers": (entries := {name: {"url": slow.target} for name in "ab"})}))
    gateway = Gateway.from_config(file, auth=User, credentials=lambda _: own, lists_folder=tmp_path, lazy=False)
    client = servers.enter_context(Client(Asgi(gateway, auth=Bearer("ann"))))
    job = pool.submit(client.call_tool, "a__echo")
    waiting = slow.wait_for("tools/call")
    own["crm"] = {"headers": {"Authorization": "Bearer anns"}}
    entries["crm"] = {"url": crm.target, "headers": {"Authorization": "Bearer owners"}}
    save(file, json.dumps({"mcpServers": entries}))
    crm.wait_for("tools/list")
    waiting.result({"content": [{"type": "resource_link", "name": "n", "uri": "x://n"}]})
    assert job.result(20).content and client.call_tool("crm__echo").text == "ok"
    assert [each.headers["Authorization"] for each in crm.seen("initialize")] == ["Bearer owners", "Bearer anns"]


def test_only_the_listed_headers_go_on(front, scripted, behind, version):
    script = scripted("json", behind)
    served = front(script.target, team=True, forward_headers=["X-Tenant"])
    for tenant in ("acme", "globex"):
        headers = {"X-Tenant": tenant, "X-Other": "private", "Cookie": "a=private"}
        served.client(version, "private-token", headers).call_tool("echo")
    assert [each.headers["X-Tenant"] for each in script.seen("tools/call")] == ["acme", "globex"]
    assert not [each for each in script.requests if "private" in f"{each.headers} {each.body}"]


@pytest.mark.parametrize("name", ["Authorization", "Cookie", "X-Api-Key", "Mcp-Session-Id", "Host"])
def test_some_headers_cannot_be_listed(name):
    with pytest.raises(ConfigError, match=name.lower()):
        Gateway(COUNTER, forward_headers=[name])


def test_a_shared_upstreams_question_goes_to_its_own_user_or_to_nobody(front, serve, behind, transport, pool):
    served = front(serve(server := shop()), team=True, shared=["upstream"], protocol_version=behind)
    ann, bob = (served.client(user=name, on_elicitation=answering(name)) for name in ("ann", "bob"))
    assert [each.call_tool("ask").text for each in (ann, bob)] == ["ann", "bob"]
    held = pool.submit(bob.call_tool, "hold", {"gate": "a"})
    eventually(lambda: "a started" in server.events)
    result = ann.call_tool("ask")
    assert "cannot tell" in result.text if (behind, transport) == (LEGACY, "stdio") else result.text == "ann"
    ann.call_tool("release", {"gate": "a"})
    assert held.result(20).text == "a"


def test_a_shared_legacy_upstream_gets_nobodys_roots_and_its_stray_logs_reach_nobody(front, scripted):
    script = scripted("stdio", LEGACY)

    def call(request):
        count = len(script.seen("response")) + 1
        request.emit({"jsonrpc": "2.0", "id": count, "method": "roots/list"})
        request.emit(notification("notifications/message", level="error", data="whose?"))
        return text(str(script.wait_for("response", count).message["result"]))

    script.on("tools/call", call)
    served, heard = front(script.target, team=True, shared=["upstream"]), []
    for name in ("ann", "bob"):
        client = served.client(LEGACY, name, roots=[f"file:///{name}"], on_log=heard.append)
        assert client.call_tool("echo").text == "{'roots': []}"
    assert heard == []


def test_a_round_and_a_task_belong_to_their_user(front, behind):
    served = front(shop(), team=True, protocol_version=behind)
    ann, bob = (served.client(user=name) for name in ("ann", "bob"))
    pending = ann.try_call_tool("ask", defer=["elicitation"])
    answers = dict.fromkeys(pending.requests, calling.accept("yes"))
    with pytest.raises(ServerError, match="not for this call"):
        bob.resume(pending, answers)
    assert ann.resume(pending, answers).text == "yes"
    task = ann.start_task("job")
    with pytest.raises(ServerError):
        bob.get_task(task)
    assert ann.task_result(task).text == "shop"


@pytest.mark.parametrize("search", [False, True])
def test_a_failure_shows_no_command_line_and_no_stderr(front, search, caplog):
    dies = Stdio(sys.executable, "-S", "-c", "import sys; sys.exit('private words')")
    upstreams = {"dies": dies, "unset": {"command": "${PRIVATE_UNSET}"}, "well": COUNTER}
    client = front(upstreams, team=True, search=search, deny=["count"]).client(user="ann")
    said = []
    for name in ("dies__x", "unset__x", "well__count"):
        try:
            said.append((client.call_tool("call_tool", {"name": name}) if search else client.call_tool(name)).text)
        except ServerError as error:
            said.append(error.message)
    assert said[:2] == [f"The server '{name}' is unavailable. Nothing was run." for name in ("dies", "unset")]
    assert "well__count" in said[2] and "python" not in said[2] and "counter.py" not in said[2]
    assert "private words" in caplog.text


def test_replicas_are_one_gateway(front, redis, servers, behind):
    url = servers.enter_context((server := shop()).serve_http())
    options = {"team": True, "store": redis.url, "protocol_version": behind}
    first, second = (front(url, **options).client(user="ann") for _ in range(2))
    pending = first.try_call_tool("ask", defer=["elicitation"])
    assert second.resume(pending, dict.fromkeys(pending.requests, calling.accept("yes"))).text == "yes"
    assert second.task_result(first.start_task("job")).text == "shop"
    assert server.events == ["asked"]
