"""A hub's users: their own lists and health, and credentials that go to one server only."""

import pytest

from mcpdial import AsyncToolbox, AuthError, ConfigError, Http, Stdio, Toolbox
from mcpdial.auth import Bearer
from tests.support import LEGACY, STATELESS, eventually
from tests.support.runtimes import BlockingProxy
from tests.support.scripted import tool
from tests.users.per_user_server import token_of
from tests.users.test_views import view


@pytest.fixture
def other(scripted):
    return scripted("json", STATELESS)


@pytest.fixture
def hub(open_hub, user_server, other):
    return open_hub({"crm": user_server.target, "other": other.target})


def with_token(hub, name, number=0):
    return view(hub, name, per_server={"crm": {"auth": Bearer(token_of(name, number))}})


def toolbox_of(source, provider="anthropic", **options):
    return BlockingProxy(
        source.runtime, (AsyncToolbox if source.runtime.is_async else Toolbox)(source.real, provider, **options)
    )


def use(name, **arguments):
    return {"content": [{"type": "tool_use", "id": "1", "name": name, "input": arguments}]}


def test_a_server_that_takes_only_users_tokens_needs_no_service_account(hub, other):
    ann = with_token(hub, "ann")
    assert (hub.status()["crm"].state, ann.status()["crm"].state) == ("failed", "connecting")
    assert ann.call_tool("crm__only_ann").text == "ann"
    assert BlockingProxy(hub.runtime, ann.real["crm"]).call_tool("whoami").text == "ann"
    assert {each.server for each in ann.list_tools()} == {"crm", "other"}
    assert [each.name for each in hub.list_tools()] == ["other__echo"]
    assert (hub.status()["crm"].tools, with_token(hub, "ann").status()["crm"].tools) == (0, 5)
    assert not any("Authorization" in each.headers for each in other.requests)


def test_an_expired_token_costs_its_own_user_the_server_until_there_is_a_new_one(hub, user_server):
    ann, bob = with_token(hub, "ann"), with_token(hub, "bob")
    assert len(ann.list_tools()) == len(bob.list_tools()) == 6
    user_server.expired.add(token_of("ann"))
    assert len(ann.list_tools(fresh=True)) == 1
    assert isinstance(ann.status()["crm"].error, AuthError)
    assert (len(bob.list_tools()), bob.status()["crm"].state) == (6, "ready")
    assert len(with_token(hub, "ann", 1).list_tools()) == 6


def test_a_credential_header_that_several_servers_could_get_is_refused(hub, user_server, other):
    headers, before = {"Authorization": token_of("ann")}, len(user_server.requests + other.requests)
    for attempt in (
        lambda: toolbox_of(hub).run(use("other__echo"), headers=headers),
        lambda: hub.read_resource("x://mine", headers=headers),
        lambda: hub.real.for_user("ann", headers=headers),
    ):
        with pytest.raises(ConfigError, match="for_user") as caught:
            attempt()
        assert "token-of" not in str(caught.value)
    with pytest.raises(ConfigError, match="per_server"):
        hub.real.for_user("ann", auth=Bearer(token_of("ann")))
    assert len(user_server.requests + other.requests) == before
    assert hub.call_tool("crm__whoami", headers=headers).text == "ann"
    assert hub.read_resource("x://mine", server="crm", headers=headers).text == "ann"
    assert not toolbox_of(hub).run(use("other__echo"), headers={"X-Request-Id": "1"})[0]["content"][0].get("is_error")
    assert not any("Authorization" in each.headers for each in other.requests)


@pytest.mark.parametrize("per_server", [{"typo": {}}, {"local": {"auth": Bearer("token")}}])
def test_a_bad_view_is_refused_at_once(hub_type, per_server):
    with pytest.raises(ConfigError):
        hub_type({"local": Stdio("server")}).for_user("ann", per_server=per_server)


def test_a_view_obeys_the_hubs_patterns(open_hub, other):
    ann = view(open_hub({"other": other.target}, deny=["echo"]), "ann")
    again = view(BlockingProxy(ann.runtime, ann.real["other"]), "bob")
    for call in (lambda: ann.call_tool("other__echo"), lambda: again.call_tool("echo")):
        with pytest.raises(ConfigError, match="not allowed"):
            call()


@pytest.mark.parametrize("through", ["client", "hub"])
def test_a_shared_toolbox_gives_each_user_their_own_argument_names(open_hub, connect, other, through):
    def tools(request):
        return {"tools": [tool("find", inputSchema={"type": "object", "properties": {f"${user[0]}": {}}})]}

    user = ["service"]
    other.on("tools/list", tools)
    target = Http(other.target, auth=Bearer(lambda: user[0]))
    toolbox, given = toolbox_of(connect(target) if through == "client" else open_hub({"s": target})), {}
    for user[0] in ("ann", "bob"):
        (given[user[0]],) = toolbox.definitions()
    for user[0], definition in given.items():
        toolbox.run(use(definition["name"], **dict.fromkeys(definition["input_schema"]["properties"], 1)))
    assert [each.params["arguments"] for each in other.seen("tools/call")] == [{"$ann": 1}, {"$bob": 1}]


@pytest.mark.parametrize("is_per_user", [False, True])
def test_a_hubs_users_share_a_process_unless_told(open_hub, scripted, version, is_per_user):
    script = scripted("stdio", version)
    hub = open_hub({"s": Stdio(script.target.command, *script.target.args, per_user=is_per_user)})
    for name in ("ann", "bob", "ann"):
        assert [each.name for each in view(hub, name).list_tools()] == ["s__echo"]
        assert view(hub, name).call_tool("s__echo").text == "ok"
    assert len(script.listener.pids) == (3 if is_per_user else 1)


def test_a_listing_waits_for_the_handshake_that_declares_a_views_handlers(open_hub, scripted, version):
    hub = open_hub({"s": scripted("stdio", version).target})
    assert [each.name for each in view(hub, "ann", on_elicitation=print).list_tools()] == ["s__echo"]


def test_one_user_may_have_many_sets_of_headers_at_once(hub, other):
    other.on("tools/list", lambda request: {"tools": [tool(f"for_{request.headers['X-Chat']}")]})
    jobs = [view(hub, "ann", headers={"X-Chat": str(n)}).start("list_tools") for n in range(24)]
    assert [[each.name for each in job.result()] for job in jobs] == [[f"other__for_{n}"] for n in range(24)]
    assert hub.call_tool("other__for_me", headers={"X-Chat": "me"}).text == "ok"


def test_a_restart_for_one_users_handlers_empties_nobodys_list(open_hub, scripted):
    script = scripted("stdio", LEGACY)
    hub = open_hub({"s": script.target})
    script.once("tools/list", lambda request: None)
    job = view(hub, "bob").start("list_tools", fresh=True)
    script.wait_for("tools/list", 2)
    assert len(view(hub, "ann", on_elicitation=print).list_tools()) == len(job.result()) == 1


def test_a_function_that_fails_at_first_does_not_leave_the_status_failed(open_hub, other):
    tokens = ["a-good-token", None]
    hub = open_hub({"s": Http(other.target, auth=Bearer(tokens.pop))})
    eventually(lambda: hub.status()["s"].state == "ready")
