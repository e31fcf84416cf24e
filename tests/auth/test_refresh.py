"""Staying logged in: one refresh at a time, and no rotated token ever lost."""

import asyncio
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from mcpdial import AsyncClient, AuthError, Client, Http, RequestTimeoutError
from mcpdial.auth import FileStore, OAuth, login, logout
from mcpdial.auth.manager import TokenManager
from tests.support import eventually
from tests.support.clock import ManualClock
from tests.support.loop_steps import step_loop, step_loop_and_cancel_all


@pytest.fixture
def target(server):
    """Logged in, and never to log in again."""
    login(server.url)
    return Http(server.url, auth=OAuth(interactive=False))


@pytest.fixture
def held_refresh(provider):
    """The next refresh is spent at once, but its answer waits for `release`."""

    def hold(request):
        answer = provider.token(request)
        hold.is_spent.set()
        hold.release.wait(30)
        return answer

    hold.is_spent, hold.release = threading.Event(), threading.Event()
    provider.once["/token"].append(hold)
    yield hold
    hold.release.set()


def call(target):
    with Client(target) as client:
        return client.call_tool("echo").text


def test_a_restart_with_an_expired_token_refreshes(connect, target, server, provider, age):
    age()
    del server.requests[:], provider.requests[:]
    assert connect(target).call_tool("echo").text.startswith("Bearer")
    assert (provider.paths, provider.grants()) == (["/token"], ["refresh_token"])
    assert set(server.paths) == {"/mcp"}


def test_many_calls_share_one_refresh(connect, target, provider):
    clients = [connect(target) for _ in range(3)]
    provider.access_tokens.clear()
    jobs = [client.start("call_tool", "echo") for client in clients for _ in range(10)]
    assert len({job.result().text for job in jobs}) == 1
    assert provider.grants("refresh_token") == 1


def test_calls_go_on_while_a_live_token_is_renewed(connect, target, held_refresh, age, monkeypatch):
    monkeypatch.setattr("mcpdial.auth.manager.EARLY_RENEWAL_WAIT", 0.05)
    old = call(target)
    age(is_expired=False)
    client = connect(target)
    assert held_refresh.is_spent.wait(10)
    assert client.call_tool("echo").text == old
    held_refresh.release.set()
    eventually(lambda: client.call_tool("echo").text != old)


def test_a_caller_that_gives_up_and_closes_loses_no_token(connect, target, provider, held_refresh, monkeypatch):
    def aclose(manager, aclose=TokenManager.aclose):
        held_refresh.release.set()  # only now, when the client has stopped waiting for its other tasks
        return aclose(manager)

    monkeypatch.setattr(TokenManager, "aclose", aclose)
    client, clock = connect(target), ManualClock(monkeypatch)
    provider.access_tokens.clear()
    job = client.start("call_tool", "echo", timeout=60 if client.runtime.is_async else 0.1)
    assert held_refresh.is_spent.wait(10)
    if job.cancel:
        job.cancel()
    else:
        eventually(lambda: clock.advance(0.01) or job.done())  # the listing times out first, and then the call
        with pytest.raises(RequestTimeoutError):
            job.result()
    client.close()
    assert call(target).startswith("Bearer")
    assert (provider.grants("refresh_token"), provider.reuses) == (1, 0)


def test_the_end_of_asyncio_run_loses_no_token(target, provider, held_refresh):
    async def main():
        client = await AsyncClient(target).connect()
        provider.access_tokens.clear()
        task = asyncio.create_task(client.call_tool("echo"))
        await asyncio.to_thread(held_refresh.is_spent.wait, 10)
        task.add_done_callback(lambda _: held_refresh.release.set())
        return task

    assert asyncio.run(main()).cancelled()
    assert call(target).startswith("Bearer")
    assert (provider.grants("refresh_token"), provider.reuses) == (1, 0)


@pytest.mark.parametrize("end", [step_loop, step_loop_and_cancel_all])
def test_the_end_of_the_program_at_any_step_after_the_answer_loses_no_token(
    target, provider, held_refresh, end, monkeypatch
):
    def sendall(connection, data, sendall=socket.socket.sendall):
        sendall(connection, data)
        if b'"access_token"' in data:
            is_answered.set()

    is_answered = threading.Event()
    monkeypatch.setattr(socket.socket, "sendall", sendall)

    async def main(count):
        client = await AsyncClient(target).connect()
        provider.access_tokens.clear()
        held_refresh.is_spent.clear(), held_refresh.release.clear(), is_answered.clear()
        task = asyncio.create_task(client.call_tool("echo"))
        await asyncio.to_thread(held_refresh.is_spent.wait, 10)
        held_refresh.release.set()
        assert is_answered.wait(10)  # blocks the loop, so that the answer is there on its next step
        await end(count)
        return task

    for count in range(8):
        asyncio.run(main(count))
        assert call(target).startswith("Bearer")
        provider.once["/token"].append(held_refresh)
    assert (provider.grants("refresh_token"), provider.reuses) == (8, 0)


def test_the_end_of_trio_run_loses_no_token(target, provider, held_refresh):
    async def main():
        await client.connect()
        provider.access_tokens.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "echo")
            await trio.to_thread.run_sync(held_refresh.is_spent.wait, 10)
            nursery.cancel_scope.cancel()

    client = AsyncClient(target)
    trio.run(main)
    held_refresh.release.set()
    assert call(target).startswith("Bearer")
    assert (provider.grants("refresh_token"), provider.reuses) == (1, 0)
    trio.run(client.aclose)


def test_a_token_that_cannot_be_saved_is_reported_and_not_lost(connect, target, provider, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    client = connect(target)
    client.list_tools()
    provider.access_tokens.clear()
    with monkeypatch.context() as patch, pytest.raises(AuthError, match=r"saving the login in .*\.json.*No space"):
        patch.setattr(FileStore, "save", full)
        client.call_tool("echo")
    assert client.call_tool("echo").text
    provider.access_tokens.clear()
    assert client.call_tool("echo").text == call(target)
    assert provider.reuses == 0


@pytest.mark.parametrize("method", ["load", "save"])
@pytest.mark.parametrize("next_step", ["close", "call"])
def test_a_store_that_fails_for_a_moment_gets_the_token_later(
    connect, target, provider, monkeypatch, logins, method, next_step
):
    def fail_once(*_):
        monkeypatch.setattr(FileStore, method, working)
        raise OSError("The database is restarting")

    def token(request):
        monkeypatch.setattr(FileStore, method, fail_once)
        return provider.token(request)

    monkeypatch.setattr("mcpdial.auth.manager.RENEW_AGAIN_AFTER", 0)
    working, client = getattr(FileStore, method), connect(target)
    provider.access_tokens.clear()
    provider.once["/token"].append(token)
    with pytest.raises(AuthError, match="restarting"):
        client.list_tools()
    client.close() if next_step == "close" else client.call_tool("echo")
    provider.access_tokens.clear()
    assert call(target).startswith("Bearer")
    assert provider.reuses == 0


def test_callers_that_cannot_log_in_share_a_failed_refresh(connect, target, provider, monkeypatch):
    def recover(*args, recover=TokenManager.recover, **options):
        refusals.append(args)
        return recover(*args, **options)

    def outage(_):
        eventually(lambda: len(refusals) >= 10)
        return 503, ""

    client, refusals = connect(target), []
    client.list_tools()
    monkeypatch.setattr(TokenManager, "recover", recover)
    provider.access_tokens.clear()
    provider.routes["/token"] = outage
    for job in [client.start("call_tool", "echo") for _ in range(10)]:
        with pytest.raises(AuthError, match="Try again later"):
            job.result()
    assert provider.grants("refresh_token") < 5


@pytest.mark.parametrize("outage", [(503, "<h1>Down</h1>"), (429, ""), (400, {"error": "temporarily_unavailable"})])
def test_an_outage_opens_no_browser_and_keeps_the_login(target, server, provider, person, age, outage):
    age()
    provider.routes["/token"] = outage
    with pytest.raises(AuthError, match="Try again later"):
        call(Http(server.url, auth=OAuth()))
    provider.routes["/token"] = provider.token
    assert call(target).startswith("Bearer")
    assert len(person.pages) == 1


def test_a_revoked_login_is_tried_once_and_then_replaced(connect, target, server, provider, person, age):
    age()
    provider.refresh_tokens.clear()
    with pytest.raises(AuthError, match=r"(?s)wants a login.*refused the refresh_token grant: invalid_grant"):
        connect(target)
    assert provider.grants("refresh_token") == 1
    assert connect(Http(server.url, auth=OAuth())).call_tool("echo").text
    assert len(person.pages) == 2


def test_a_refresh_token_that_does_not_rotate_is_kept(target, provider, age):
    def same_token(request):
        status, answer = provider.token(request)
        provider.refresh_tokens[request.fields["refresh_token"]] = provider.refresh_tokens[answer.pop("refresh_token")]
        return status, answer

    provider.routes["/token"] = same_token
    for _ in range(2):
        age()
        assert call(target).startswith("Bearer")
    assert provider.grants("refresh_token") == 2


def test_a_running_client_does_not_bring_back_a_forgotten_login(connect, target, provider, logins):
    client = connect(target)
    logout(target)
    provider.access_tokens.clear()
    with pytest.raises(AuthError, match="wants a login"):
        client.call_tool("echo")
    assert list(logins.glob("*.json")) == []


WORKER = """
import sys
from mcpdial import Client, Http
from mcpdial.auth import FileStore, OAuth

with Client(Http(sys.argv[1], auth=OAuth(store=FileStore(sys.argv[2]), interactive=False))) as client:
    for _ in sys.stdin:
        print(client.call_tool("echo").text, flush=True)
"""


def test_five_processes_share_one_rotating_refresh_token(target, provider, logins):
    command = [sys.executable, "-c", WORKER, target.url, logins]
    workers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(5)]

    def ask(worker):
        print(file=worker.stdin, flush=True)
        return worker.stdout.readline()

    try:
        with ThreadPoolExecutor(5) as pool:
            for _ in range(20):
                (token,) = set(pool.map(ask, workers))
                assert token.startswith("Bearer access-")
                provider.access_tokens.clear()
    finally:
        for worker in workers:
            worker.communicate(timeout=30)
    assert [worker.returncode for worker in workers] == [0] * 5
    assert (provider.grants("refresh_token"), provider.reuses) == (19, 0)


DIES = """
import os, signal
def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize(
    "moment",
    [
        "os.fsync = die",
        "import pathlib; pathlib.Path.replace = die",
        "import mcpdial.auth; mcpdial.auth.FileStore.unlock = die",
    ],
    ids=["written", "flushed", "renamed"],
)
def test_a_process_killed_while_saving_loses_no_login(target, provider, logins, age, moment):
    age()
    command = [sys.executable, "-c", f"{DIES}{moment}{WORKER}", target.url, logins]
    assert subprocess.run(command, input="\n", text=True, timeout=60).returncode == -9
    assert provider.grants("refresh_token") == 1
    assert call(target).startswith("Bearer")
    provider.access_tokens.clear()
    assert call(target).startswith("Bearer")
    assert provider.reuses == 0
    assert list(logins.glob("*.new")) == []
