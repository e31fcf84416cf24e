"""Fixtures. A test that asks for `connect` runs on each runtime; one that asks for `transport`, over each."""

import gc
import logging
import os
import signal
import threading
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from mcpdial import AsyncHub, Hub
from tests.cli.driver import Command
from tests.support import LEGACY, STATELESS, eventually
from tests.support.debug_mode import record_no_stacks
from tests.support.runtimes import RUNTIMES, BlockingProxy
from tests.support.scripted import Scripted
from tests.support.sockets import StdioListener

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# asyncio's debug mode reports slow steps, which on a busy machine any test may have.
logging.getLogger("asyncio").addFilter(lambda record: not str(record.msg).startswith("Executing"))
if not os.environ.get("PYTHONASYNCIODEBUG"):  # set it to see where a lost task or future was made
    record_no_stacks()
# Started in the background, the tests and every program that they start would ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and the thousands of tests stay to the end, so the garbage collector need not go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def asyncio_debug(monkeypatch):
    monkeypatch.setenv("PYTHONASYNCIODEBUG", "1")


@pytest.fixture(autouse=True)
def no_asyncio_complaints(caplog):
    """asyncio only logs a lost exception or an abandoned task."""
    yield
    records = [*caplog.get_records("call"), *caplog.get_records("teardown")]
    assert [each.getMessage() for each in records if each.name == "asyncio" and each.levelname == "ERROR"] == []


@pytest.fixture(params=RUNTIMES, ids=lambda runtime: runtime.name)
def runtime(request):
    runtime = request.param()
    yield runtime
    runtime.stop()


@pytest.fixture(params=["stdio", "json"])
def transport(request):
    return request.param


@pytest.fixture(params=[STATELESS, LEGACY], ids=["stateless", "legacy"])
def version(request):
    return request.param


@pytest.fixture
def servers():
    """Holds a test's servers, which must outlive its clients."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def scripted(servers):
    """Makes Scripted servers."""

    def make(transport, version=STATELESS):
        script = Scripted(transport, version)
        servers.callback(script.close)
        return script

    return make


@pytest.fixture
def script(scripted, transport, version):
    """A scripted server, over each transport and in each era."""
    return scripted(transport, version)


@pytest.fixture
def stateless(scripted, transport):
    return scripted(transport, STATELESS)


@pytest.fixture
def legacy(scripted, transport):
    return scripted(transport, LEGACY)


@pytest.fixture
def serve(servers, transport):
    """Puts a mcpdial.testing.Server behind the transport, and gives its target."""

    def target_of(server):
        if transport != "stdio":
            return server if transport == "in-process" else servers.enter_context(server.serve_http())

        def run(connection, reader):
            with connection.makefile("wb") as writer:
                server.run_stdio(reader, writer)

        listener = StdioListener(run)
        servers.callback(listener.close)
        return listener.target

    return target_of


@pytest.fixture
def connect(runtime, servers):
    """Connects a client of each runtime to a target or a Scripted server, and closes it after the test."""
    with ExitStack() as clients:

        def connected(target, **options):
            target = target.target if isinstance(target, Scripted) else target
            return clients.enter_context(BlockingProxy(runtime, runtime.client_type(target, **options)))

        yield connected


@pytest.fixture
def mcpdial(tmp_path, servers):
    """Runs the installed command."""
    with Command(tmp_path) as command:
        yield command


@pytest.fixture
def hub_type(runtime):
    return AsyncHub if runtime.is_async else Hub


@pytest.fixture
def open_hub(runtime, hub_type, servers):
    """Connects a hub of each runtime, and checks that its thread is gone after the test."""
    before = set(threading.enumerate())
    with ExitStack() as hubs:

        def opened(given, **options):
            make = hub_type if isinstance(given, dict) else hub_type.from_config
            return hubs.enter_context(BlockingProxy(runtime, make(given, **options)))

        yield opened
    eventually(lambda: not [each for each in set(threading.enumerate()) - before if each.name == "mcpdial"])
