"""Questions: through a client on both eras, and round by round on the stateless wire."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from mcpdial import Client, ServerError
from mcpdial.server import Context, Limits, RpcError, rounds
from tests.support import LEGACY, calling, eventually
from tests.support.calling import Server, accept, call, post, text_of

dial = calling.dial
YES = accept(True)
PARIS = {"role": "assistant", "content": {"type": "text", "text": "Paris"}, "model": "m"}
both_ways = pytest.mark.parametrize("replay", [False, True], ids=["suspended", "replayed"])


@dataclass
class Refund:
    amount: int
    note: str = "none"


def shop(**options):
    """Its `events` say what its tools have done."""
    server = Server(**options)
    server.events = events = []

    @server.tool(name="erase")
    @server.tool
    async def delete(context: Context, file: str = "a.txt"):
        events.append("start")
        try:
            is_sure = await context.elicit(f"Delete {file}?", into=bool)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise
        events.append(outcome := f"{'deleted' if is_sure else 'kept'} {file}")
        return outcome

    @server.tool
    def delete_plainly(context: Context):
        events.append("start")
        try:
            is_sure = context.wait(context.elicit("Delete?", into=bool))
        except Exception as error:
            events.append("caught")
            return str(error)
        except asyncio.CancelledError:
            events.append("cancelled")
            raise
        return "deleted" if is_sure else "kept"

    @server.tool
    def add(a: int, b: int):
        return str(a + b)

    return server


@pytest.fixture
def url_of(servers):
    return lambda server: servers.enter_context(server.serve_http())


def answer(url, asked, name="delete", arguments=None, reply=YES, **options):
    return call(url, name, arguments, after=asked, answers=dict.fromkeys(asked["inputRequests"], reply), **options)


def messages(asked):
    return [each["params"]["message"] for each in asked["inputRequests"].values()]


# On both eras.


@pytest.mark.parametrize("tool", ["delete", "delete_plainly"])
def test_the_code_before_a_question_runs_once(dial, tool):
    server = shop()
    assert dial(server, on_elicitation=lambda _: YES).call_tool(tool).text.startswith("deleted")
    assert server.events.count("start") == 1
    assert dial(server, on_elicitation=lambda _: {"action": "decline"}).call_tool(tool).text.startswith("kept")


@both_ways
def test_each_kind_of_question(dial, replay):
    server = Server(replay=replay)

    @server.tool
    async def ask(context: Context):
        refund, sampled, roots = await asyncio.gather(
            context.elicit("How much?", into=Refund), context.sample("Capital?"), context.roots()
        )
        has_gone = await context.visit("Pay.", "https://example.com/pay")
        form = await context.elicit("Again?", {"amount": {"type": "integer"}})
        return f"{refund} {sampled.content.text} {roots[0].uri} {has_gone} {form.content}"

    def fill(params):
        return {"action": "accept"} | ({} if params.url else {"content": {"amount": 5}})

    client = dial(server, on_elicitation=fill, url_elicitation=True, on_sampling=lambda _: PARIS, roots=["file:///w"])
    assert client.call_tool("ask").text == "Refund(amount=5, note='none') Paris file:///w True {'amount': 5}"


@both_ways
def test_prompts_and_resources_ask_but_completions_cannot(dial, replay):
    server = Server(replay=replay)

    async def ask(start: str, context: Context):
        return await context.elicit("Which?", into=str)

    server.prompt(ask, complete={"start": ask})
    server.resource("notes://{start}")(ask)
    client = dial(server, on_elicitation=lambda _: accept("this"))
    assert client.get_prompt("ask", {"start": "x"}).messages[0].content.text == "this"
    assert client.read_resource("notes://x").contents[0].text == "this"
    params = {"ref": {"type": "ref/prompt", "name": "ask"}, "argument": {"name": "start", "value": ""}}
    with pytest.raises(ServerError, match="failed unexpectedly"):
        client.request("completion/complete", params)


def test_the_answers_of_two_users_stay_apart(dial):
    server, both_asked = Server(), threading.Barrier(2, timeout=20)

    @server.tool
    async def name(context: Context):
        return f"{context.user.id} said {await context.elicit('Name?', into=str)}"

    def reply(user):
        both_asked.wait()
        return accept(user)

    clients = {user: dial(server, on_elicitation=lambda _, user=user: reply(user)) for user in ("ann", "bob")}
    with ThreadPoolExecutor() as pool:
        said = pool.map(lambda user: clients[user].call_tool("name", meta={"user": user}).text, clients)
        assert list(said) == ["ann said ann", "bob said bob"]


def test_an_answer_that_does_not_fit_the_form_is_refused(dial):
    server = shop()
    with pytest.raises(ServerError, match="does not fit the form") as raised:
        dial(server, on_elicitation=lambda _: accept("perhaps")).call_tool("delete")
    assert (raised.value.code, server.events) == (-32602, ["start"])


def test_a_client_without_the_capability_is_not_asked(dial):
    server = shop()

    @server.tool
    async def pay(context: Context):
        await context.visit("Pay.", "https://example.com/pay")

    with pytest.raises(ServerError) as raised:
        dial(server).call_tool("delete")
    assert (raised.value.code, raised.value.data) == (-32021, {"requiredCapabilities": {"elicitation": {}}})
    assert server.events == ["start"]
    with pytest.raises(ServerError, match=r"elicitation\.url") as raised:
        dial(server, on_elicitation=lambda _: YES).call_tool("pay")
    assert raised.value.data == {"requiredCapabilities": {"elicitation": {"url": {}}}}


def test_a_function_can_do_without_the_capability(dial):
    server = Server()

    @server.tool
    async def where(context: Context):
        try:
            return (await context.roots())[0].uri
        except RpcError:
            return "nowhere"

    assert dial(server).call_tool("where").text == "nowhere"


@pytest.mark.parametrize("transport", ["json"])
def test_the_wait_for_an_answer_is_not_the_tools_time(dial):
    server = Server()

    @server.tool(timeout=0.5)
    async def ask(context: Context):
        await context.elicit("Sure?", into=bool)
        context.log("info", "answered")
        await asyncio.Event().wait()

    logs = []
    client = dial(server, on_elicitation=lambda _: time.sleep(0.7) or YES, log_level="info", on_log=logs.append)
    assert "more than 0.5 s" in client.call_tool("ask").text
    eventually(lambda: logs)


def test_a_task_that_a_call_leaves_behind_does_not_wait_for_ever(dial):
    server, tasks = Server(), []

    @server.tool
    async def leave(context: Context):
        async def ask_later():
            await asyncio.sleep(0)
            await context.roots()

        tasks.append(asyncio.create_task(context.roots()))
        await asyncio.sleep(0)
        tasks.append(asyncio.create_task(ask_later()))

    dial(server, roots=[]).call_tool("leave")
    eventually(lambda: [task.cancelled() for task in tasks] == [True, True])


# In a legacy session.


@pytest.mark.parametrize("version", [LEGACY])
def test_a_legacy_question_that_gets_no_answer_in_time(dial):
    server = shop(limits=Limits(answer_time=0.1))
    client = dial(server, on_elicitation=lambda _: eventually(lambda: "caught" in server.events) and YES)
    assert "No answer" in client.call_tool("delete_plainly").text


@pytest.mark.parametrize("version", [LEGACY])
def test_a_state_from_the_other_era_runs_nothing(dial):
    server = shop()
    with pytest.raises(ServerError, match="Nothing was run"):
        dial(server).request("tools/call", {"name": "delete", "requestState": "x"})
    assert server.events == []


# Round by round.


@both_ways
def test_questions_that_are_asked_together_go_in_one_round(url_of, replay):
    server = Server(replay=replay)

    @server.tool
    async def ask(context: Context):
        async def nested(depth):
            if not depth:
                return await context.elicit("Deep?", into=int)
            return (await asyncio.gather(nested(depth - 1)))[0]

        same = [context.elicit("Same?", into=int, key=key) for key in ("input-2", None, "k", "k")]
        return str(await asyncio.gather(*same, asyncio.wait_for(nested(4), 60)))

    asked = call(url := url_of(server), "ask")
    assert messages(asked) == ["Same?"] * 4 + ["Deep?"]
    first, *rest = asked["inputRequests"]
    asked = call(url, "ask", after=asked, answers={first: accept(0), rest[0]: 7, "unknown": YES})
    assert list(asked["inputRequests"]) == rest
    done = call(url, "ask", after=asked, answers={key: accept(number) for number, key in enumerate(rest, 1)})
    assert text_of(done) == "[0, 1, 2, 3, 4]"


@both_ways
def test_a_state_is_good_only_for_its_user_tool_and_arguments(url_of, replay):
    url = url_of(server := shop(replay=replay))
    arguments = {"file": "a.txt"}
    asked = call(url, "delete", arguments, user="ann")
    before = list(server.events)
    refusals = [
        answer(url, asked, "delete", arguments, user="bob"),
        answer(url, asked, "delete", arguments),
        answer(url, asked, "erase", arguments, user="ann"),
        answer(url, asked, "delete", {"file": "b.txt"}, user="ann"),
        answer(url_of(shop(replay=replay)), asked, "delete", arguments, user="ann"),
    ]
    for state in ("A" + asked["requestState"][1:], asked["requestState"][:-1], "", "é", 5, {}):
        refusals.append(answer(url, asked | {"requestState": state}, "delete", arguments, user="ann"))
    assert {each.get("code") for each in refusals} == {-32602}
    assert server.events == before
    assert text_of(answer(url, asked, "delete", arguments, user="ann")) == "deleted a.txt"


@both_ways
def test_a_state_is_not_good_for_the_same_tool_of_another_included_server(url_of, replay):
    server = Server()
    server.include(shop(replay=replay), "test")
    server.include(shop(replay=replay), "live")
    asked = call(url := url_of(server), "test_delete")
    assert answer(url, asked, "live_delete")["code"] == -32602
    assert text_of(answer(url, asked, "test_delete")) == "deleted a.txt"


@both_ways
def test_a_state_expires(url_of, replay, monkeypatch):
    asked = call(url := url_of(server := shop(replay=replay)), "delete")
    monkeypatch.setattr(rounds, "time", SimpleNamespace(time=lambda: time.time() + 601))
    assert "too late" in answer(url, asked)["message"]
    assert server.events.count("start") == 1


def test_a_state_is_used_once(url_of):
    asked = call(url := url_of(server := shop()), "delete")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: answer(url, asked), range(5)))
    assert sorted("is gone" in each.get("message", "") for each in results) == [False, True, True, True, True]
    assert server.events == ["start", "deleted a.txt"]


def test_an_answer_does_not_run_what_has_replaced_the_tool(url_of):
    asked = call(url := url_of(server := shop()), "delete")
    server.remove("delete")
    server.tool(lambda: server.events.append("start"), name="delete")
    assert "Nothing was run" in answer(url, asked)["message"]
    assert server.events == ["start"]


@pytest.mark.parametrize("secret", [None, "s" * 32])
def test_servers_that_share_no_store_say_so(url_of, secret):
    asked = call(url_of(shop(secret=secret)), "delete")
    assert "share no store" in answer(url_of(shop(secret=secret)), asked)["message"]


def test_a_restart_ends_a_suspended_call_and_runs_nothing_again(url_of):
    server = shop(secret="s" * 32)
    with server.serve_http() as url:
        asked, _ = call(url, "delete"), call(url, "delete_plainly")
    eventually(lambda: server.events == ["start", "start", "cancelled", "cancelled"])
    assert "is gone" in answer(url_of(restarted := shop(secret="s" * 32)), asked)["message"]
    assert restarted.events == []


@pytest.mark.parametrize("tool", ["delete", "delete_plainly"])
def test_a_call_that_nobody_answers_is_cancelled_and_frees_its_place(url_of, tool):
    url = url_of(server := shop(limits=Limits(answer_time=0.1, suspended_calls=1, threads=1)))
    asked = call(url, tool)
    eventually(lambda: server.events == ["start", "cancelled"])
    assert answer(url, asked, tool)["code"] == -32602
    assert call(url, tool)["resultType"] == "input_required"


def test_suspended_calls_are_limited_for_each_user_and_in_all(url_of):
    url = url_of(server := shop(limits=Limits(suspended_calls=3, suspended_calls_per_caller=2)))
    results = [call(url, "delete", user=user) for user in ("ann", "ann", "ann", "bob", "bob")]
    assert ["Too many" in each.get("message", "") for each in results] == [False, False, True, False, True]
    assert server.events.count("cancelled") == 2
    assert text_of(answer(url, results[0], user="ann")) == "deleted a.txt"
    assert call(url, "delete", user="bob")["resultType"] == "input_required"


def test_suspended_calls_are_limited_by_the_bytes_of_their_requests(url_of):
    url = url_of(shop(limits=Limits(message_size=30_000, large_requests=70_000, large_requests_per_caller=50_000)))
    large = {"file": "x" * 20_000}
    results = [call(url, "delete", large, user=user) for user in ("ann", "ann", "ann", "bob", "bob")]
    assert ["Too many" in each.get("message", "") for each in results] == [False, False, True, False, True]
    assert call(url, "delete", user="ann")["resultType"] == "input_required"
    assert text_of(answer(url, results[0], arguments=large, user="ann")).startswith("deleted")
    assert call(url, "delete", large, user="bob")["resultType"] == "input_required"


def test_plain_functions_that_wait_for_answers_leave_threads_for_others(url_of):
    url = url_of(shop(limits=Limits(threads=4, threads_per_caller=3)))
    results = [call(url, "delete_plainly", user=user) for user in ("ann", "ann", "ann", "bob", "bob")]
    assert ["requestState" in each for each in results] == [True, True, False, True, False]
    assert "Too many" in text_of(results[2])
    for user in ("ann", "bob"):
        assert text_of(call(url, "add", {"a": 1, "b": 2}, user=user)) == "3"
    assert text_of(answer(url, results[0], "delete_plainly", user="ann")) == "deleted"
    assert "requestState" in call(url, "delete_plainly", user="bob")


def test_an_answer_does_not_reach_a_question_that_was_asked_after_its_round(url_of):
    server, give_up, has_moved_on = Server(), threading.Event(), threading.Event()

    @server.tool
    async def tidy(context: Context):
        first = asyncio.create_task(context.elicit("Delete a.txt?", into=bool, key="sure"))
        await asyncio.to_thread(give_up.wait, 20)
        first.cancel()
        await asyncio.wait([first])
        has_moved_on.set()
        return str(await context.elicit("Delete b.txt?", into=bool, key="sure"))

    asked = call(url := url_of(server), "tidy")
    give_up.set()
    assert has_moved_on.wait(20)
    assert messages(call(url, "tidy", after=asked, answers={"sure": YES, "sure-2": YES})) == ["Delete b.txt?"]


@both_ways
@pytest.mark.parametrize("reply", [{}, {"action": "yes"}, {"action": "accept"}, {"action": "accept", "content": [1]}])
def test_a_malformed_answer_is_refused(url_of, replay, reply):
    url = url_of(server := shop(replay=replay))
    assert answer(url, call(url, "delete"), reply=reply)["code"] == -32602
    assert set(server.events) <= {"start", "cancelled"}


@both_ways
def test_only_a_question_with_a_key_can_be_answered_ahead(url_of, replay):
    server = Server(replay=replay)

    @server.tool
    async def ask(context: Context):
        return str([await context.elicit(f"{key}?", into=int, key=key) for key in ("size", None, "size")])

    asked = call(url := url_of(server), "ask", answers={"size": accept(1), "input-2": accept(9)})
    assert messages(asked) == ["None?"]
    asked = answer(url, asked, "ask", reply=accept(2))
    assert text_of(answer(url, asked, "ask", reply=accept(3))) == "[1, 2, 3]"
    assert call(url, "ask", answers=[])["code"] == -32602


def test_a_resource_that_took_an_answer_is_not_cached(url_of):
    server = Server()

    @server.resource("notes://mine", ttl_ms=60_000, cache_scope="public")
    async def mine(context: Context):
        return await context.elicit("Which?", into=str, key="which")

    url, params = url_of(server), {"uri": "notes://mine", "inputResponses": {"which": accept("ann's")}}
    state = post(url, "resources/read", {"uri": "notes://mine"})["requestState"]
    for result in (post(url, "resources/read", params | {"requestState": state}), post(url, "resources/read", params)):
        assert (result["contents"][0]["text"], result["ttlMs"], result["cacheScope"]) == ("ann's", 0, "private")


# Replayed.


@pytest.mark.parametrize("key", [None, "sure"])
def test_a_replayed_answer_is_tied_to_its_question(url_of, key):
    server, files = Server(), ["a.txt", "b.txt"]

    @server.tool(replay=True)
    async def delete(context: Context):
        return f"{files[0]} {await context.elicit(f'Delete {files[0]}?', into=bool, key=key)}"

    asked = call(url := url_of(server), "delete")
    del files[0]
    asked = answer(url, asked)
    assert messages(asked) == ["Delete b.txt?"]
    assert text_of(answer(url, asked, reply=accept(False))) == "b.txt False"


@pytest.mark.parametrize("tool", ["delete", "delete_plainly"])
def test_a_replayed_call_needs_no_memory(url_of, tool):
    first, second = (shop(replay=True, secret="s" * 32, limits=Limits(suspended_calls=1)) for _ in range(2))
    url = url_of(first)
    asked = [call(url, tool) for _ in range(2)]
    eventually(lambda: sorted(first.events) == ["cancelled", "cancelled", "start", "start"])
    assert text_of(answer(url_of(second), asked[1], tool)).startswith("deleted")


def test_a_replayed_run_has_cleaned_up_before_the_next_starts():
    server, events = Server(replay=True), []

    @server.tool
    async def ask(context: Context):
        events.append("lock")
        try:
            return str(await context.elicit("Sure?", into=bool))
        finally:
            await asyncio.sleep(0.05)
            events.append("unlock")

    with Client(server, on_elicitation=lambda _: YES) as client:
        assert client.call_tool("ask").text == "True"
    assert events == ["lock", "unlock", "lock", "unlock"]
