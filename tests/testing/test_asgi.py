"""An ASGI application as a target."""

import asyncio
import contextvars
import gc
import signal
import socket
import threading
from contextlib import asynccontextmanager

import pytest
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, RedirectResponse, StreamingResponse

from mcpdial import Asgi, AsyncClient, AuthError, Client, ConfigError, RequestTimeoutError, TransportError
from mcpdial._checker import check
from mcpdial.auth import Bearer, ClientCredentials
from mcpdial.server import User
from mcpdial.testing import Context, Server
from mcpdial.transports.asgi import lifespan as lifespans
from mcpdial.transports.asgi.memory import MemoryTransport
from tests.support import LEGACY, eventually
from tests.support.runtimes import BlockingProxy

VARIABLE = contextvars.ContextVar("variable", default="unset")


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = set(threading.enumerate())
    yield
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name == "mcpdial-asgi"])


@pytest.fixture(autouse=True)
def no_connections(monkeypatch):
    """An event loop has a pair of sockets, but opens none by an address."""
    for name in ("create_connection", "create_server", "sock_connect", "getaddrinfo"):
        monkeypatch.setattr(asyncio.selector_events.BaseSelectorEventLoop, name, None)
    monkeypatch.setattr(socket, "create_server", None)


@pytest.fixture
def server(version):
    server = Server(versions=[version])
    server.events = []

    @server.tool
    async def echo(text: str) -> str:
        return text

    @server.tool
    async def interview(context: Context) -> str:
        context.progress(1, 2)
        context.log("info", "asking")
        return (await context.elicit("Who?", {"name": {"type": "string"}})).content["name"]

    @server.tool
    async def hang(context: Context) -> str:
        context.progress(1)
        try:
            await asyncio.Event().wait()
        finally:
            server.events.append("cancelled")

    @server.tool
    async def variable() -> str:
        return VARIABLE.get()

    return server


def site(server, path="/mcp"):
    """An application around the server, which notes its lifespan in `server.events`."""

    @asynccontextmanager
    async def lifespan(app):
        server.events.append("up")
        app.state.loop = asyncio.get_running_loop()
        async with server.running():
            yield {"database": "open"}
        await asyncio.sleep(0.01)
        server.events.append("down")

    app = FastAPI(lifespan=lifespan)
    app.mount(path, server)
    return app


def test_progress_logs_questions_and_events_are_streamed(connect, server, version):
    steps, logs = [], []
    answer = {"action": "accept", "content": {"name": "Ada"}}
    client = connect(site(server), on_elicitation=lambda _: answer, on_log=logs.append, log_level="info")
    assert client.protocol_version == version
    assert client.call_tool("interview", on_progress=steps.append).text == "Ada"
    assert (steps[0].total, logs[0].data) == (2, "asking")
    with client.listen(tools=True) as events:
        server.changed("tools")
        assert events.next(10).method == "notifications/tools/list_changed"
    assert ("mcp-session-id" in server.received_headers[-1]) == (version == LEGACY)


def test_giving_up_cancels_the_tool(connect, server):
    def give_up(step):
        raise LookupError

    client = connect(site(server))
    with pytest.raises(LookupError):
        client.call_tool("hang", on_progress=give_up)
    eventually(lambda: "cancelled" in server.events)


def test_large_and_concurrent_calls(connect, server):
    client = connect(Asgi(server))
    texts = ["é" * 2_000_000, *map(str, range(20))]
    jobs = [client.start("call_tool", "echo", {"text": text}) for text in texts]
    assert [job.result().text for job in jobs] == texts


def test_one_lifespan_serves_clients_that_overlap(connect, server):
    app = site(server)
    first, second = connect(app), connect(Asgi(app, "/mcp/"))
    first.close()
    assert (second.call_tool("echo", {"text": "a"}).text, server.events) == ("a", ["up"])
    second.close()
    assert server.events == ["up", "down"]
    connect(app).close()
    assert server.events == ["up", "down"] * 2


def test_the_lifespan_outlasts_a_new_handshake(connect, server):
    client = connect(site(server))
    answer = {"action": "accept", "content": {"name": "Ada"}}
    for options in ({}, {"on_elicitation": lambda _: answer}):
        BlockingProxy(client.runtime, client.for_user("ann", **options)).list_tools()
    assert server.events == ["up"]


def test_a_block_keeps_it_running_between_clients(runtime, connect, server):
    with BlockingProxy(runtime, Asgi(site(server))) as target:
        for _ in range(2):
            connect(target.real).close()
        assert server.events == ["up"]
    assert server.events == ["up", "down"]


def test_under_asyncio_it_runs_on_the_callers_loop_and_ends_with_that(server):
    app, kept = site(server), []

    async def main():
        VARIABLE.set("the client's")
        kept.append(client := await AsyncClient(app).connect())
        assert app.state.loop is asyncio.get_running_loop()
        assert (await client.call_tool("variable")).text == "unset"

    for _ in range(2):
        asyncio.run(main())
    assert server.events == ["up", "up"]  # cancelled, as every task is at the end of a loop


@pytest.mark.parametrize("wrap", [Asgi, site])
def test_the_programs_signal_handlers_are_left_alone(server, wrap):
    async def main():
        own = signal.getsignal(signal.SIGINT)
        async with AsyncClient(wrap(server)) as client:
            await client.list_tools()
            assert signal.getsignal(signal.SIGINT) is own

    asyncio.run(main())


def test_a_client_that_is_dropped_ends_the_lifespan(server):
    Client(site(server)).connect()
    gc.collect()
    eventually(lambda: server.events == ["up", "down"])


def test_a_server_is_in_process_unless_it_is_wrapped(connect, server):
    connect(server).list_tools()
    assert not server.received_headers
    client = connect(Asgi(server, headers={"X-Tenant": "acme"}, auth=Bearer("own")))
    for token in ("ann", "bob"):
        BlockingProxy(client.runtime, client.for_user(token, auth=Bearer(token))).list_tools()
        assert server.received_headers[-1]["authorization"] == f"Bearer {token}"
    assert {each["x-tenant"] for each in server.received_headers} == {"acme"}


def test_a_server_that_checks_tokens(runtime, connect, version):
    server = Server(versions=[version], auth={"of-ann": User("ann"), "of-bob": User("bob")}.get)

    @server.tool
    async def whoami(context: Context) -> str:
        return context.user.id

    client = connect(Asgi(server, auth=Bearer("of-ann")))
    bob = BlockingProxy(runtime, client.for_user("bob", auth=Bearer("of-bob")))
    assert (client.call_tool("whoami").text, bob.call_tool("whoami").text) == ("ann", "bob")
    with pytest.raises(AuthError, match="401"):
        connect(Asgi(server, auth=Bearer("forged")))


def test_a_hub_takes_applications(runtime, open_hub, server):
    app = site(server)
    hub = open_hub({"a": app, "b": Asgi(app, "/mcp/"), "c": server})
    assert [hub.call_tool(f"{name}__echo", {"text": name}).text for name in "abc"] == list("abc")
    ann = BlockingProxy(runtime, hub.for_user("ann", per_server={"a": {"auth": Bearer("ann")}}))
    ann.call_tool("a__echo", {"text": ""})
    assert "Bearer ann" in [each.get("authorization") for each in server.received_headers]
    hub.close()
    assert server.events == ["up", "down"]


def test_the_checker_takes_one(server, version):
    assert check(site(server), protocol_version=version).versions == [version]
    assert server.events == ["up", "down"]


def test_redirects_challenges_and_tokens_stay_in_process(connect, server, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5://127.0.0.1:1")  # which would be refused, if it were looked at
    origin, seen = "https://shop.test", set()
    app = site(inner := Server(url=f"{origin}/v2/mcp", versions=server._host._settings.versions), "/v2/mcp")
    inner.events = []
    inner.tool(lambda: "ok", name="ping")
    metadata = {"issuer": origin, "token_endpoint": f"{origin}/token"}
    app.post("/mcp")(lambda: RedirectResponse("/v2/mcp/", 308))
    app.post("/token")(lambda: {"access_token": "granted", "token_type": "Bearer"})
    app.get("/.well-known/oauth-authorization-server")(lambda: metadata)
    app.get("/.well-known/oauth-protected-resource/mcp")(
        lambda: {"resource": f"{origin}/mcp", "authorization_servers": [origin]}
    )

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            seen.add((scope["scheme"], scope["state"]["database"], scope["client"][0]))
            if scope["path"].startswith("/v2") and Request(scope).headers.get("authorization") != "Bearer granted":
                return await JSONResponse({}, 401, {"WWW-Authenticate": "Bearer"})(scope, receive, send)
        return await app(scope, receive, send)

    with pytest.raises(AuthError, match=r"guarded at https://shop\.test/mcp.*401"):
        connect(Asgi(guarded, f"{origin}/mcp"))
    auth = ClientCredentials(issuer=origin, client_id="app", client_secret="s3cret")
    assert connect(Asgi(guarded, f"{origin}/mcp", auth=auth)).call_tool("ping").text == "ok"
    assert seen == {("https", "open", "127.0.0.1")}


def test_an_application_need_not_have_a_lifespan(connect, server):
    async def app(scope, receive, send):
        assert scope["type"] == "http"
        await server(scope, receive, send)

    assert connect(app).call_tool("echo", {"text": "a"}).text == "a"


def test_a_failed_start_says_why(connect):
    @asynccontextmanager
    async def lifespan(app):
        raise LookupError("no database for k3y-of-the-app")
        yield

    with pytest.raises(TransportError, match=r"FastAPI at /mcp: .* not start: LookupError: no database for \*") as info:
        connect(Asgi(FastAPI(lifespan=lifespan), headers={"X-Key": "k3y-of-the-app"}))
    assert "Traceback" in str(info.value)
    assert not info.value.may_have_run


@pytest.mark.parametrize("phase", ["start", "end"])
def test_a_lifespan_that_hangs_is_cancelled(connect, server, phase, monkeypatch, caplog):
    monkeypatch.setattr(lifespans, "SHUTDOWN_TIMEOUT", 0.05)

    @asynccontextmanager
    async def lifespan(app):
        if phase == "end":
            yield
        try:
            await asyncio.Event().wait()
        finally:
            server.events.append("cancelled")

    (app := FastAPI(lifespan=lifespan)).mount("/mcp", server)
    if phase == "start":
        with pytest.raises(RequestTimeoutError):
            connect(app, connect_timeout=0.5)
    else:
        connect(app).close()
        assert "did not shut down" in caplog.text
    assert server.events == ["cancelled"]


def test_a_crash_is_a_500_and_is_logged(connect, caplog):
    async def app(scope, receive, send):
        raise LookupError("the cause")

    with pytest.raises(TransportError, match="HTTP 500"):
        connect(app)
    assert "LookupError: the cause" in caplog.text


def test_a_wrong_path_is_named(connect):
    with pytest.raises(TransportError, match=r"FastAPI at /mcp: .* 404"):
        connect(FastAPI())


def test_an_endless_body_is_refused(connect):
    app, sent = FastAPI(), []

    async def flood(request):
        while len(sent) < 10_000 and not await request.is_disconnected():
            sent.append(None)
            yield b" " * 65536
            await asyncio.sleep(0)

    @app.post("/mcp")
    async def endpoint(request: Request):
        return StreamingResponse(flood(request), media_type="application/json")

    with pytest.raises(TransportError, match="more than 1,000,000 bytes"):
        connect(app, max_message_size=1_000_000, protocol_version=LEGACY)
    assert len(sent) < 10_000


def test_a_writer_waits_for_a_reader_that_has_paused():
    async def main():
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        ours, theirs = MemoryTransport(loop, {}), MemoryTransport(loop, {})
        ours.other, theirs.other = theirs, ours
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
        ours.start(lambda: protocol)
        theirs.start(lambda: asyncio.StreamReaderProtocol(reader))
        writer, data = asyncio.StreamWriter(ours, protocol, None, loop), bytes(range(256)) * 10_000
        writer.write(data)
        drained = asyncio.Task(writer.drain())
        assert not (await asyncio.wait([drained], timeout=0.05))[0]
        assert await reader.readexactly(len(data)) == data
        await drained
        writer.write(b"last")
        writer.close()
        assert await reader.read() == b"last"

    asyncio.run(main())


def test_a_blocking_client_times_out_while_the_application_blocks_its_loop(server):
    released = threading.Event()

    @server.tool
    async def block() -> None:
        released.wait(60)

    with Client(Asgi(server)) as client:
        client.list_tools()
        with pytest.raises(RequestTimeoutError):
            client.call_tool("block", timeout=0.1)
        released.set()


@pytest.mark.parametrize("wrong", [lambda: None, lambda environ, start_response: None, FastAPI, 5])
def test_what_is_no_application_is_refused(wrong):
    for make in (Client, Asgi):
        with pytest.raises(ConfigError, match="ASGI application"):
            make(wrong)
