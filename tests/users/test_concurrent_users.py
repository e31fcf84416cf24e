"""Nothing crosses between users, whatever they do."""

import os

import pytest

from mcpdial import Http
from tests.users.concurrent_users import WAYS, run_concurrent_users, shared_options

SEEDS = range(int(os.environ.get("SEEDS", "1")))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("through", ["client", "hub"])
def test_nothing_crosses(runtime, connect, open_hub, user_server, through, way, seed):
    auth, options = shared_options(way)
    target = Http(user_server.target, auth=auth)
    source = connect(target, **options) if through == "client" else open_hub({"s": target}, **options)
    faults, done = run_concurrent_users(
        runtime, source.real, way, user_server.expired.add, seed=f"{seed} {through} {way}"
    )
    source.close()
    assert faults + user_server.crossings == []
    assert {"result", "form", "resource", "instructions", "event", "model's result"} <= set(done)
