"""No process outlives its client."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from mcpdial import AsyncClient, AsyncHub, Hub, RequestTimeoutError, Stdio, TransportError
from mcpdial.transports.stdio import reaper
from tests.support import eventually
from tests.support.clock import ManualClock
from tests.support.processes import faulty_server, is_asleep, living, noted_pids, run_program, start_program
from tests.support.runtimes import BlockingProxy

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only /proc shows a helper that has left its group")


@pytest.fixture
def pids(tmp_path):
    return tmp_path / "pids"


def test_close_ends_a_stubborn_tree_behind_a_wrapper(connect, pids, monkeypatch):
    def sleep(seconds):
        sleeps.append(seconds)
        time.sleep(seconds)

    # This clock counts only the time that the reaper chooses to wait, and not what a busy machine adds.
    sleeps = []
    monkeypatch.setattr(reaper, "time", SimpleNamespace(sleep=sleep, monotonic=lambda: sum(sleeps)))
    server = faulty_server(f"pids={pids}", "helpers", "stubborn")
    client = connect(Stdio("sh", "-c", f'echo $$ >> {pids}; "$@"; exit', "wrapper", server.command, *server.args))
    tree = noted_pids(pids, 5)
    assert living(tree) == tree
    client.close()
    assert 3 < sum(sleeps) < 5  # both graces, and within the promise
    assert living(tree) == []


def test_a_well_behaved_server_is_left_to_end_by_itself_and_its_helpers_go_too(connect, pids, tmp_path, monkeypatch):
    monkeypatch.setattr(reaper, "EXIT_GRACE", 60)
    farewell = f"do=import atexit; atexit.register(lambda: (time.sleep(0.2), os.mkdir({str(tmp_path / 'saved')!r})))"
    client = connect(faulty_server(f"pids={pids}", "helpers", farewell))
    tree = noted_pids(pids, 4)
    client.close()
    assert (living(tree), (tmp_path / "saved").exists()) == ([], True)


def test_closing_reads_nothing_of_bystanders(connect, monkeypatch):
    read, stat = set(), reaper._stat
    monkeypatch.setattr(reaper, "_stat", lambda pid: read.add(pid) or stat(pid))
    client = connect(faulty_server())
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        client.close()
    assert read and bystander.pid not in read


def test_the_servers_of_a_hub_share_their_readings_of_the_process_table(pids, monkeypatch):
    def scan(since, scan=reaper.scanner.scan):
        is_waiting[threading.current_thread()] = True
        table = scan(since)
        is_waiting[threading.current_thread()] = False
        return table

    def all_are_waiting_or_done():
        return sum(waits or not thread.is_alive() for thread, waits in is_waiting.copy().items()) >= 20

    def slow_read(table, read=reaper.ProcessTable.read):
        readings.append(table)
        eventually(all_are_waiting_or_done, 30)  # as with hundreds of processes
        read(table)

    readings, is_waiting = [], {}
    with Hub({f"s{number}": faulty_server(f"pids={pids}", "helpers") for number in range(20)}):
        trees = noted_pids(pids, 80, 60)
        monkeypatch.setattr(reaper.scanner, "scan", scan)
        monkeypatch.setattr(reaper.ProcessTable, "read", slow_read)
    assert living(trees) == []
    assert 0 < len(readings) < 20  # each server needs three


def test_closing_one_server_spares_the_trees_of_older_and_younger_ones(connect, tmp_path):
    clients = [connect(faulty_server(f"pids={tmp_path / name}", "helpers")) for name in "abc"]
    older, closed, younger = (noted_pids(tmp_path / name, 4) for name in "abc")
    clients[1].close()
    assert living(older + closed + younger) == older + younger


def test_a_crash_takes_the_helpers_with_it(connect, pids):
    client = connect(faulty_server(f"pids={pids}", "helpers"))
    tree = noted_pids(pids, 4)
    with pytest.raises(TransportError):
        client.call_tool("run", {"code": "os._exit(1)"})
    eventually(lambda: not living(tree), 5)


def test_a_failed_connect_returns_with_the_tree_gone(runtime, pids, monkeypatch):
    client = runtime.client_type(faulty_server(f"pids={pids}", "helpers", "mute"), connect_timeout=0.1)
    clock = ManualClock(monkeypatch)
    job = runtime.start(client.connect)
    tree = noted_pids(pids, 4)
    clock.advance(0.2)
    with pytest.raises(RequestTimeoutError):
        job.result()
    assert living(tree) == []


def test_a_cancelled_connect_ends_the_tree(runtime, pids):
    if not runtime.is_async:
        pytest.skip("Ctrl-C is how a blocking connect is cancelled")
    client = BlockingProxy(runtime, AsyncClient(faulty_server(f"pids={pids}", "helpers", "mute")))
    job = client.start("connect")
    tree = noted_pids(pids, 4)
    job.cancel()
    eventually(lambda: not living(tree), 5)


@pytest.mark.parametrize("steps", range(16))
@pytest.mark.parametrize("is_hub", [False, True])
@pytest.mark.parametrize("ending", ["cancelled connect", "close"])
def test_the_end_of_the_loop_at_any_step_of_closing_ends_the_tree(pids, ending, is_hub, steps):
    async def main():
        tasks = [asyncio.create_task(client.connect())]
        tree = await asyncio.to_thread(noted_pids, pids, 4)
        if ending == "close":
            await tasks[0]
            tasks.append(asyncio.create_task(client.aclose()))
        else:
            tasks[0].cancel()
        for _ in range(steps):
            await asyncio.sleep(0)
        return tree

    target = faulty_server(f"pids={pids}", "helpers", *([] if ending == "close" else ["mute"]))
    client = AsyncHub({"only": target}) if is_hub else AsyncClient(target)
    tree = asyncio.run(main())
    eventually(lambda: not living(tree), 5)


def test_a_client_that_is_dropped_ends_its_tree(runtime, pids):
    client = runtime.client_type(faulty_server(f"pids={pids}", "helpers"))
    runtime.run(client.connect)
    tree = noted_pids(pids, 4)
    del client
    eventually(lambda: (gc.collect(), time.sleep(0.2), not living(tree))[-1], 5)


PROGRAM = """
    import asyncio, os, sys, time, trio, warnings, mcpdial
    from tests.support.processes import faulty_server
    warnings.simplefilter("ignore")  # of a fork with threads
    runtime, ending, pids = sys.argv[1:]
    mute = ["mute"] if ending == "connecting" else []
    target = faulty_server(f"pids={pids}", f"eof={pids}.eof", "helpers", "stubborn", *mute)

    def stay():
        while len(open(pids).read().split()) < 4:
            time.sleep(0.01)
        if ending == "forked" and os.fork() == 0:
            os.close(1), os.close(2)
            while os.path.exists(pids):  # until the test is over
                time.sleep(0.05)
            os._exit(0)
        print(flush=True)
        return 0 if ending == "exit" else 100

    async def main(sleep):
        if ending == "exit":
            globals()["kept"] = await mcpdial.AsyncClient(target).connect()
            return stay()
        async with mcpdial.AsyncClient(target):
            await sleep(stay())

    if runtime == "asyncio":
        asyncio.run(main(asyncio.sleep))
    elif runtime == "trio":
        trio.run(main, trio.sleep)
    elif ending == "exit":
        kept = mcpdial.Client(target).connect()
        stay()
    else:
        with mcpdial.Client(target):
            time.sleep(stay())
"""
ENDINGS = {
    "exit": [],
    "twice": [signal.SIGINT, signal.SIGINT],
    "connecting": [signal.SIGINT],
    "terminated": [signal.SIGTERM],
    "killed": [signal.SIGKILL],
    "forked": [signal.SIGKILL],
}


@pytest.mark.parametrize("name", ["blocking", "asyncio", "trio"])
def test_the_tree_ends_however_the_program_does(name, tmp_path):
    def survivors(ending):
        with start_program(PROGRAM, name, ending, tmp_path / ending) as program:
            try:
                if ending != "connecting":
                    assert program.stdout.readline() == "\n"
                tree = noted_pids(tmp_path / ending, 4, 60)
                for count, number in enumerate(ENDINGS[ending]):
                    if count:  # the second signal strikes while the client is closing
                        eventually((tmp_path / f"{ending}.eof").exists)
                    eventually(lambda: is_asleep(program.pid))
                    program.send_signal(number)
                program.wait(10)
                eventually(lambda: not living(tree), 5)
            finally:
                program.kill()
                (tmp_path / ending).unlink(missing_ok=True)
        return living(tree)

    with ThreadPoolExecutor(len(ENDINGS)) as pool:  # each waits three seconds for the stubborn server
        assert list(pool.map(survivors, ENDINGS)) == [[]] * len(ENDINGS)


def test_ctrl_c_between_the_start_of_a_server_and_that_of_its_watcher(pids):
    source = """
        import contextlib, os, signal, sys, time, mcpdial
        from mcpdial.transports.stdio import reaper
        from tests.support.processes import faulty_server

        def interrupt(pid, start_time=reaper.start_time):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)
            return start_time(pid)

        reaper.start_time = interrupt
        with contextlib.suppress(KeyboardInterrupt):
            mcpdial.Client(faulty_server(f"pids={sys.argv[1]}", "helpers", "stubborn")).connect()
    """
    run_program(source, pids)
    tree = noted_pids(pids, 4)
    eventually(lambda: not living(tree))


def test_no_signal_handler_is_installed_and_nothing_is_left_behind():
    source = """
        import asyncio, os, signal, threading, time, mcpdial, trio
        from tests.support import eventually
        from tests.support.processes import faulty_server

        def handlers():
            return [signal.getsignal(number) for number in signal.valid_signals()]

        async def main():
            before = handlers()
            async with mcpdial.AsyncClient(faulty_server()):
                assert handlers() == before

        before, descriptors = handlers(), os.listdir("/proc/self/fd")
        with mcpdial.Client(faulty_server()):
            assert handlers() == before
        asyncio.run(main())
        trio.run(main)
        eventually(lambda: threading.active_count() == 1)
        assert os.listdir("/proc/self/fd") == descriptors
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    assert run_program(source) == "no child\n"


@pytest.mark.parametrize("how", ["atexit.register(client.close)", "owner = Owner(client)"])
def test_closing_while_python_exits_does_not_hang(pids, how):
    source = f"""
        import atexit, mcpdial
        from tests.support.processes import faulty_server

        class Owner:
            def __init__(self, client):
                self.client = client

            def __del__(self):
                self.client.close()

        client = mcpdial.Client(faulty_server("pids={pids}")).connect()
        {how}
    """
    run_program(source)
    eventually(lambda: not living(noted_pids(pids, 1)), 5)
