"""Three replicas behind round-robin nginx, while they and their Redis are killed and started again."""

import asyncio
import itertools
import os
import random
import re
import shutil
import time
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from mcpdial import AsyncClient, Http, McpError, RequestTimeoutError
from mcpdial.auth import Bearer
from tests.interop.servers import listening
from tests.server.callers import start_fixture  # noqa: F401
from tests.server.replicas import Replica, accept
from tests.support import LEGACY, STATELESS, free_port
from tests.support.redis import RedisServer

KIND = Replica
USERS, ERAS = ("ann", "bob", "eve"), (STATELESS, LEGACY)
LIMITS = {"replica_time": 3, "store_time": 2}
# Far above every limit that is in play, and under the client's own timeout.
HANG = 40
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    access_log off;
    upstream mcp { %s }
    server {
        listen 127.0.0.1:%d;
        location / { proxy_pass http://mcp; proxy_http_version 1.1; proxy_set_header Host $http_host; }
    }
}
"""


class Caller:
    """One user in one era. Each kind of work raises McpError, or checks all that it is told."""

    def __init__(self, url, user, version):
        self.user, self.version, self.uri = user, version, f"note://{user}-{version}"
        self.client = AsyncClient(Http(url, auth=Bearer(user)), protocol_version=version, on_elicitation=self._answer)
        self.neighbour = None
        self._random, self._has_heard = random.Random(self.uri), asyncio.Event()
        self.heard = Counter()

    async def _answer(self, question):
        user, name = question.message.split()
        assert user == self.user and name.startswith(f"{self.user}-{self.version}")
        await asyncio.sleep(self._pause())
        return accept(name[::-1])

    def _pause(self):
        return self._random.uniform(0.01, 0.4)

    async def listen(self, events):
        async for event in events:
            assert event.missed or event.uri == self.uri
            self.heard["missed" if event.missed else "updated"] += 1
            self._has_heard.set()

    async def call(self, name):
        result = await self.client.call_tool("work", {"name": name, "seconds": self._pause()}, on_progress=id)
        assert result.text == f"{self.user} {name}"

    async def question(self, name):
        assert (await self.client.call_tool("ask", {"name": name})).text == f"{self.user} {name} {name[::-1]}"

    async def task(self, name):
        arguments = {"name": name, "seconds": self._pause(), "asks": (asks := self._random.random() < 0.5)}
        task = await self.client.start_task("job", arguments)
        with pytest.raises(McpError):
            await self.neighbour.client.get_task(task.task_id)
        assert (await self.client.task_result(task)).text == f"{self.user} {name}" + f" {name[::-1]}" * asks

    async def change(self, name):
        """The listener hears of it, or that it may have missed something."""
        self._has_heard.clear()
        await self.client.call_tool("update", {"uri": self.uri, "seconds": 0.2})  # it is published meanwhile
        await self._has_heard.wait()


KINDS = (Caller.call, Caller.question, Caller.task, Caller.change)


class Run:
    def __init__(self):
        self.succeeded, self.failed, self.errors = Counter(), Counter(), Counter()
        self.must_have_run, self.must_not_have_run = set(), set()
        self._numbers = itertools.count()
        self.is_over = False

    async def attempt(self, caller, kind):
        name = f"{caller.user}-{caller.version}-{kind.__name__}-{next(self._numbers)}"
        try:
            async with asyncio.timeout(HANG):
                await kind(caller, name)
        except (TimeoutError, RequestTimeoutError):
            pytest.fail(f"{name} hung")
        except McpError as error:
            self.failed[caller.version, kind.__name__] += 1
            self.errors[re.sub(r'"id":\w+', "", str(error))[:200]] += 1
            if kind is not Caller.task and getattr(error, "may_have_run", None) is False:
                self.must_not_have_run.add(name)
            await asyncio.sleep(0.2)
            return False
        self.succeeded[caller.version, kind.__name__] += 1
        if kind is not Caller.change:
            self.must_have_run.add(name)
        return True

    async def keep_at(self, caller, kind):
        while not self.is_over:
            await self.attempt(caller, kind)


def do_harm(redis, replicas, restart):
    """Redis goes last and alone, so that no broken stream tells the listeners what the replicas must."""
    for victims in ([0], [1], [redis, 0], [2], [1, 2], [redis]):
        time.sleep(1.5)
        for each in victims:
            (redis if each is redis else replicas[each]).kill()
        time.sleep(1)
        for each in victims:
            redis.start() if each is redis else restart(each)
        for each in replicas:
            each.wait_for_store()


async def use(url, run, harm):
    callers = [Caller(url, user, version) for version in ERAS for user in USERS]
    async with AsyncExitStack() as stack, asyncio.TaskGroup() as group:
        listeners = []
        for caller, neighbour in zip(callers, [*callers[1:], callers[0]], strict=True):
            caller.neighbour = neighbour
            await stack.enter_async_context(caller.client)
            events = await stack.enter_async_context(caller.client.listen(resources=[caller.uri]))
            listeners.append(group.create_task(caller.listen(events)))
        work = list(itertools.product(callers, KINDS))
        workers = [group.create_task(run.keep_at(*each)) for each in work]
        await asyncio.to_thread(harm)
        run.is_over = True
        await asyncio.wait(workers)
        # All has recovered by itself.
        assert all(await asyncio.gather(*[run.attempt(*each) for each in work * 3])), run.errors
        for each in listeners:
            each.cancel()
    assert all(each.heard["updated"] and each.heard["missed"] for each in callers)


@pytest.mark.parametrize("persists", [False, True], ids=["Redis forgets", "Redis persists"])
def test_no_answer_is_wrong_or_crossed_no_tool_runs_twice_and_nothing_hangs(start, servers, tmp_path, persists):
    nginx = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
    assert nginx, "this test needs nginx"
    redis = servers.enter_context(RedisServer(tmp_path, persists=persists))
    replicas = [start(store=redis.url, limits=LIMITS) for _ in range(3)]
    processes, port, run = list(replicas), free_port(), Run()
    upstreams = " ".join(f"server 127.0.0.1:{each.port} max_fails=0;" for each in replicas)
    (tmp_path / "nginx.conf").write_text(NGINX % (upstreams, port))
    servers.enter_context(listening([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"], port))

    def restart(number):
        replicas[number] = start(store=redis.url, limits=LIMITS, port=replicas[number].port)
        processes.append(replicas[number])

    asyncio.run(use(f"http://127.0.0.1:{port}/mcp", run, lambda: do_harm(redis, replicas, restart)))
    print(f"Succeeded: {run.succeeded}\nFailed: {run.failed}", *run.errors.most_common(), sep="\n")

    notes = Counter(note for each in processes for note in each.notes)
    assert [note for note, count in notes.items() if count > 1] == []
    started = {note.split()[0] for note in notes}
    assert run.must_have_run <= started and not run.must_not_have_run & started
    assert all(each.notes for each in processes[:3]) and not any("Traceback" in each.log for each in processes)
    for key in itertools.product(ERAS, [kind.__name__ for kind in KINDS]):
        assert run.succeeded[key] >= max(18, run.failed[key]), key
    assert run.failed, "nothing was harmed"
