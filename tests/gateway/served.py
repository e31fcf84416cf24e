"""A gateway over HTTP in a thread, and its callers."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mcpdial import Client, Http, Stdio, testing
from mcpdial.auth import Bearer
from mcpdial.gateway import Gateway
from mcpdial.server import Limits, User
from tests.gateway import upstream
from tests.support import LEGACY, STATELESS, calling

COUNTER = Stdio(sys.executable, "-I", "-S", str(Path(__file__).with_name("counter.py")))


def shop(name="shop", **options):
    return upstream.make(calling.Server, name, limits=Limits(shutdown_time=0.2), **options)


def answering(value):
    return lambda question: calling.accept(value)


class Served:
    """With `team`, a caller's token is their name."""

    def __init__(self, stack, folder, upstreams, *, team=False, **options):
        defaults = {"auth": User if team else False, "limits": Limits(shutdown_time=0.2), "lists_folder": folder}
        self.gateway, self._stack = Gateway(upstreams, **defaults | options), stack
        self.url = stack.enter_context(testing.Server.serve_http(self.gateway))

    def client(self, version=STATELESS, user=None, headers=None, **options):
        target = Http(self.url, auth=user and Bearer(user), headers=headers or {})
        return self._stack.enter_context(Client(target, protocol_version=version, timeout=20, **options))


@pytest.fixture(name="front")
def front_fixture(servers, tmp_path):
    return lambda upstreams, **options: Served(servers, tmp_path, upstreams, **options)


@pytest.fixture(name="behind", params=[STATELESS, LEGACY], ids=["to-stateless", "to-legacy"])
def behind_fixture(request):
    """The upstream's era."""
    return request.param


@pytest.fixture(name="pool")
def pool_fixture():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)
