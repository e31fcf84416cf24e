"""A forked child neither holds up the parent's client nor keeps its pipes and sockets."""

import sys

import pytest

from tests.support.processes import run_program

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="there is no fork")

PRELUDE = """
    import asyncio, os, signal, subprocess, sys, threading, time, warnings, mcpdial
    from concurrent.futures import ThreadPoolExecutor
    from contextlib import contextmanager, suppress
    from tests.support import eventually
    from tests.support.processes import faulty_server
    from tests.support.scripted import Scripted
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)

    @contextmanager
    def idle_child():
        if (pid := os.fork()) == 0:
            time.sleep(60)
            os._exit(0)
        try:
            yield
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
"""


def test_a_fork_while_a_server_is_starting_does_not_hold_up_the_start():
    source = """
    def lingering_pipe(pipe=os.pipe):
        ends = pipe()
        made.append(ends)
        if len(made) == 4:  # the one on which Popen waits to hear that the program has started
            is_starting.set()
            time.sleep(0.3)
        return ends

    made, is_starting, os.pipe = [], threading.Event(), lingering_pipe
    client = mcpdial.Client(faulty_server())
    with ThreadPoolExecutor(1) as pool:
        connecting = pool.submit(client.connect)
        assert is_starting.wait(30)
        with idle_child():
            connecting.result(20)
            print(client.call_tool("run", {"code": "text = 'ok'"}).text)
            client.close()
    """
    assert run_program(PRELUDE + source) == "ok\n"


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_after_a_fork_a_call_that_is_given_up_still_closes_its_connection(loop):
    source = f"""
    import {loop} as loop

    async def main():
        async with mcpdial.AsyncClient(script.target) as client:
            call = asyncio.create_task(client.call_tool("echo"))
            request = await asyncio.to_thread(script.wait_for, "tools/call")
            with idle_child():
                assert not request.is_disconnected()
                call.cancel()
                await asyncio.to_thread(eventually, request.is_disconnected)
                print((await client.call_tool("echo")).text)

    script = Scripted("json")
    script.once("tools/call", lambda request: None)
    loop.run(main())
    script.close()
    """
    assert run_program(PRELUDE + source) == "ok\n"


def test_a_child_forked_while_a_tree_is_being_ended_can_end_its_own():
    source = """
    from mcpdial.transports.stdio import reaper

    def lingering_read(table, read=reaper.ProcessTable.read):
        if not is_reading.is_set():
            is_reading.set()
            time.sleep(0.5)
        read(table)

    is_reading, reaper.ProcessTable.read = threading.Event(), lingering_read
    threading.Thread(target=mcpdial.Client(faulty_server()).connect().close).start()
    assert is_reading.wait(30)
    if (pid := os.fork()) == 0:
        signal.alarm(20)
        with mcpdial.Client(faulty_server()) as own:
            server = int(own.call_tool("run").text)
        os._exit(os.path.exists(f"/proc/{server}"))
    print(os.waitpid(pid, 0)[1])
    """
    if sys.platform != "linux":
        pytest.skip("there is no /proc")
    assert run_program(PRELUDE + source) == "0\n"
