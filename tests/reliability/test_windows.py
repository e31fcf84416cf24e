"""What is particular to Windows. Some of it runs on any system; `make test-windows` runs it all."""

import ast
import sys

import pytest

from mcpdial import ConfigError, Stdio, TransportError
from mcpdial.transports.stdio.windows import batch_command_line, which
from tests.support import eventually
from tests.support.processes import faulty_server, living, run_program, start_program

windows_only = pytest.mark.skipif(sys.platform != "win32", reason="it needs Windows")


def test_a_command_is_found_through_pathext_and_never_in_the_current_folder(tmp_path, monkeypatch):
    for name in ("node/npx", "node/npx.cmd", "node/tool.cmd", "node/tool.exe", "later/npx.exe", "here/npx.exe"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PATHEXT", ".COM;.EXE;.BAT;.CMD;")
    node, path = tmp_path / "node", f';"{tmp_path / "node"}";{tmp_path / "later"}'
    assert which("npx", path) == which("npx.cmd", path) == which(str(node / "npx"), None) == str(node / "npx.cmd")
    assert which("tool", path) == str(node / "tool.exe")
    assert which("missing", path) is which("npx", None) is None


@pytest.mark.parametrize(
    ("word", "quoted"),
    [
        ("", '""'),
        ("a & b | c > d ^ !e!", '"a & b | c > d ^ !e!"'),
        ('" & calc & "', '""" & calc & """'),
        ("%PATH%", '"%%cd:~,%PATH%%cd:~,%"'),
        ("C:\\My Files\\", '"C:\\My Files\\\\"'),
        ('a\\"b', '"a\\\\""b"'),
    ],
)
def test_an_argument_of_a_batch_file_stays_one_argument(word, quoted):
    line = batch_command_line("cmd.exe", "C:\\Program Files\\npx.cmd", [word])
    assert line == f'"cmd.exe" /d /e:on /v:off /s /c ""C:\\Program Files\\npx.cmd" {quoted}"'


def test_a_line_break_which_would_end_the_command_is_refused():
    with pytest.raises(ConfigError, match="line break"):
        batch_command_line("cmd.exe", "npx.cmd", ["a\ncalc"])


# Starts a detached helper that holds the server's stdout, and gives both process ids.
START_HELPER = """
import subprocess
command = [sys.executable, "-S", "-c", "import time; time.sleep(100)"]
helper = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=1, creationflags=subprocess.DETACHED_PROCESS)
text = [os.getpid(), helper.pid]
"""


def tree_of(client):
    tree = ast.literal_eval(client.call_tool("run", {"code": START_HELPER}).text)
    assert living(tree) == tree
    return tree


@windows_only
def test_close_ends_a_stubborn_server_and_its_helper(connect):
    client = connect(faulty_server("stubborn"))
    tree = tree_of(client)
    client.close()
    eventually(lambda: not living(tree), 5)


@windows_only
def test_a_crash_takes_the_helper_with_it(connect):
    client = connect(faulty_server())
    tree = tree_of(client)
    with pytest.raises(TransportError, match="status 7"):
        client.call_tool("run", {"code": "os._exit(7)"})
    eventually(lambda: not living(tree), 5)


@windows_only
def test_the_tree_ends_when_the_program_is_killed():
    source = """
        import sys, time, mcpdial
        from tests.support.processes import faulty_server
        with mcpdial.Client(faulty_server("stubborn")) as client:
            print(client.call_tool("run", {"code": sys.argv[1]}).text, flush=True)
            time.sleep(100)
    """
    with start_program(source, START_HELPER) as program:
        try:
            tree = ast.literal_eval(program.stdout.readline())
            assert living(tree) == tree
        finally:
            program.kill()
    eventually(lambda: not living(tree), 5)


@windows_only
def test_a_batch_file_is_found_and_gets_its_arguments(connect, tmp_path):
    server, words = faulty_server(), ["a b", "a&b", "x|y>z", "C:\\My Files\\"]
    (folder := tmp_path / "with space").mkdir()
    (folder / "serve.cmd").write_text(f'@"{server.command}" %*\n')
    client = connect(Stdio("serve", *server.args, *words, env={"PATH": str(folder)}))
    assert client.call_tool("run", {"code": "text = sys.argv[2:]"}).text == str(words)


@windows_only
def test_a_selector_loop_can_use_a_process():
    source = """
        import asyncio, mcpdial
        from tests.support.processes import faulty_server

        async def main():
            async with mcpdial.AsyncClient(faulty_server()) as client:
                print((await client.call_tool("run", {"code": "text = 'ok'"})).text)

        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(main())
    """
    assert run_program(source) == "ok\n"


def test_neither_the_test_server_nor_a_client_takes_the_wake_up_descriptor():
    source = """
        import signal, mcpdial
        from mcpdial.testing import Server
        with Server().serve_http() as url, mcpdial.Client(url):
            print(signal.set_wakeup_fd(-1))
    """
    assert run_program(source) == "-1\n"


def test_a_closed_pipe_ends_the_command_quietly():
    source = """
        import os, sys
        from mcpdial.cli import main
        reader, writer = os.pipe()
        os.close(reader)
        os.dup2(writer, 1)
        main()
    """
    for words in (["list", "demo"], ["--help"]):
        with start_program(source, *words) as program:
            assert (program.communicate(timeout=60)[1], program.returncode) == ("", 141)
