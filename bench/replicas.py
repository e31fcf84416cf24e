"""Prints what each kind of request asks of Redis, and what 100 replicas do: python -m bench.replicas"""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack, redirect_stdout
from functools import partial
from pathlib import Path

from mcpdial.server import Server
from tests.server.callers import META, PREFIX, request
from tests.server.replicas import Replica, Session, accept
from tests.support import eventually
from tests.support.redis import RedisServer

REPLICAS, IDLE, CHANGES, REPEATS = 100, 30, 2000, 2000
TASKS = META | {f"{PREFIX}clientCapabilities": {"extensions": {f"{PREFIX}tasks": {}}, "elicitation": {}}}


def count(redis, title, action):
    """Prints the commands that Redis sees during an action, apart from those of an idle replica."""
    with redis.client.monitor() as monitor:
        outcome = action()
        time.sleep(0.3)  # for what follows the response
        redis.client.echo("end")
        seen = [each["command"].split() for each in iter_until(monitor, "ECHO end")]
    own = [each for each in seen if len(each) > 1 and each[1] != "mcpdial:shop:" and each[0] not in ("CLIENT", "AUTH")]
    trips = [each for each in own if each[0] in ("HGETALL", "PEXPIRE", "PUBLISH", "EVALSHA")]
    to_all = [each for each in own if each[1].endswith(":all")]
    transactions = sum(each[0] in ("MULTI", "EXEC") for each in seen)
    print(f"| {title} | {len(trips)} | {len(own) + transactions} | {len(to_all)} |", flush=True)
    return outcome


def iter_until(monitor, last):
    while (command := monitor.next_command())["command"] != last:
        yield command


def of_task(replica, method, task_id, **params):
    message = request(method, meta=TASKS, taskId=task_id, **params)
    return replica.post(message, {"Authorization": "Bearer ann", "Mcp-Name": task_id}).answer()["result"]


def start_task(replica, **arguments):
    message = request("tools/call", meta=TASKS, name="job", arguments={"name": "job"} | arguments)
    return replica.send(message).answer()["result"]["taskId"]


def requests(redis, one, two, limited):
    row = partial(count, redis)
    print("| Request | Round trips | Commands | Messages to every replica |\n| --- | --- | --- | --- |")
    row("A stateless call", lambda: one.call("work"))
    limited.call("work")
    row("Any request, for each rate in `rate_limit`", lambda: limited.call("work"))
    row("Opening a subscription", lambda: one.listen("note://a"))
    row("`updated()` or `changed()`", lambda: one.call("update", uri="note://a"))
    row("A question, answered on its own replica", lambda: one.round({}, one.round({}).answer()["result"]).answer())
    row("A question, answered on another", lambda: two.round({}, one.round({}).answer()["result"]).answer())

    running = start_task(one, seconds=1000)  # the heartbeat is going from here on
    row("A task, from its start to its end", lambda: start_task(one))
    row("Polling a task on its own replica", lambda: of_task(one, "tasks/get", running))
    row("Polling it on another, while it runs", lambda: of_task(two, "tasks/get", running))
    row("Cancelling it on another", lambda: of_task(two, "tasks/cancel", running))

    session = row("Legacy: the handshake", lambda: Session(one))
    row("Legacy: the first request to each other replica", lambda: session.call(two, "work").answer())
    row("Legacy: a later call", lambda: session.call(two, "work").answer())
    row("Legacy: opening the GET stream", lambda: session.get(two))
    row("Legacy: subscribing, or setting the log level", lambda: session.subscribe(two, "note://b"))
    question = session.call(one, "ask").next()
    row("Legacy: an answer on another", lambda: session.post(two, id=question["id"], result=accept("fig")).status)
    (held := session.call(one, "hold", name="held")).next()
    cancellation = {"method": "notifications/cancelled", "params": {"requestId": 1}}
    row("Legacy: a cancellation on another", lambda: session.post(two, **cancellation).status)
    assert list(held.messages()) == []
    row("Legacy: `DELETE`", lambda: session.delete(two))
    return running


def cpu(redis):
    used = redis.client.info("cpu")
    return used["used_cpu_sys"] + used["used_cpu_user"]


def commands(redis):
    return redis.client.info("stats")["total_commands_processed"]


def costs(redis, replica, task_id):
    before = cpu(redis)
    for _ in range(REPEATS):
        with ExitStack() as replica.stack:
            of_task(replica, "tasks/get", task_id)
    print(f"\nRedis's CPU for a read: {(cpu(redis) - before) / REPEATS * 1e6:.0f} µs")
    before = cpu(redis)
    for _ in range(REPEATS):
        with ExitStack() as replica.stack:
            assert Session(replica).delete(replica) == 204
    print(f"For two writes and a message to 3 replicas: {(cpu(redis) - before) / REPEATS * 1e6:.0f} µs")
    size = sum(map(redis.client.memory_usage, redis.client.keys("*:ended:*")))
    print(f"An ended session: {size / REPEATS:.1f} bytes")


async def many(redis):
    """They are real, but share a process."""
    servers, heard = [Server("many", store=redis.url) for _ in range(REPLICAS)], asyncio.Queue()
    async with AsyncExitStack() as stack:
        for server in servers:
            await stack.enter_async_context(server.running())
            server._host.engines[0].listeners.add(lambda *change: heard.put_nowait(change))
        before, first = cpu(redis), commands(redis)
        await asyncio.sleep(IDLE)
        rate, share = (commands(redis) - first) / IDLE, (cpu(redis) - before) / IDLE
        print(f"{REPLICAS} idle replicas: {len(redis.client.client_list()) - 1} connections, ", end="")
        print(f"{rate:.0f} commands a second, {share:.1%} of a core")
        before, own = cpu(redis), time.process_time()
        for n in range(CHANGES):
            servers[n % REPLICAS].updated(f"note://{n}")
            assert {(await heard.get())[1]["uri"] for _ in servers} == {f"note://{n}"}
        print(f"A message to all of them: {(cpu(redis) - before) / CHANGES * 1e6:.0f} µs of Redis's CPU, ", end="")
        print(f"and {(time.process_time() - own) / CHANGES / REPLICAS * 1e6:.0f} µs of each one's")


def main():
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder)) as redis:
        with ExitStack() as stack:

            def start(name, **options):
                (own := Path(folder, name)).mkdir()
                # With these, no upkeep is counted as a request's.
                options |= {"secret": "for the benchmark alone", "limits": {"replica_time": 1000}}
                return Replica(stack, own, store=redis.url, **options)

            one, two, limited = start("one"), start("two"), start("limited", rate_limit="1000/minute")
            costs(redis, two, requests(redis, one, two, limited))
            with redirect_stdout(None):  # their logs
                stack.close()
        eventually(lambda: not redis.client.pubsub_channels())
        asyncio.run(many(redis))


if __name__ == "__main__":
    main()
