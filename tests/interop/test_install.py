"""The package as users get it, outside the checkout."""

import os
import subprocess
import sys
import zipfile
from contextlib import contextmanager
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SERVER = '''
import sys
from mcpdial.server import Server

server = Server("shop")

@server.tool
def price(count: int) -> float:
    """What figs cost.

    Args:
        count: How many.
    """
    return 1.5 * count

server.run(port=0 if "--http" in sys.argv else None)
'''
CLIENT = """
import sys
import mcpdial
from mcpdial import Client, Http, Stdio
from mcpdial.auth import Bearer
from pathlib import Path

assert mcpdial.__file__.startswith(sys.prefix)
server, gateway = sys.argv[1:]
for target, tool in [
    (Stdio("python", "shop.py"), "price"),
    (server, "price"),
    (Stdio("mcpdial", "gateway", server), "price"),
    (Http(gateway, auth=Bearer(Path("token"))), "shop__price"),
]:
    for version in ("2026-07-28", "2025-11-25"):
        with Client(target, protocol_version=version) as client:
            print(client.call_tool(tool, {"count": 2}).text)
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_client_a_server_and_the_gateway(tmp_path, source):
    def run(*command):
        return subprocess.run(command, check=True, **outside, stdout=subprocess.PIPE).stdout

    @contextmanager
    def serving(*command):
        with subprocess.Popen(command, **outside, stderr=subprocess.PIPE) as process:
            try:
                yield next(line.split()[-1] for line in process.stderr if " is at http://" in line)
            finally:
                process.terminate()

    programs = tmp_path / "venv" / "bin"
    path = f"{programs}{os.pathsep}{os.environ['PATH']}"
    outside = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "PYTHONPATH": ""}, "text": True}
    run(sys.executable, "-m", "venv", programs.parent)
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(programs / "pip", "wheel", "--quiet", "--no-deps", ROOT)
        (requirement,) = tmp_path.glob("*.whl")
        with zipfile.ZipFile(requirement) as wheel:
            assert "mcpdial/py.typed" in wheel.namelist()
    run(programs / "pip", "install", "--quiet", "--no-compile", requirement)
    assert run(programs / "mcpdial", "call", "demo", "add", "a=2", "b=3") == "5"

    (tmp_path / "shop.py").write_text(SERVER)
    upstreams = ["shop=stdio:python shop.py", "demo"]
    with (
        serving(programs / "python", "shop.py", "--http") as server,
        serving(programs / "mcpdial", "gateway", *upstreams, "--http", "0", "--token-file", "token") as gateway,
    ):
        assert run(programs / "python", "-c", CLIENT, server, gateway).split() == ["3.0"] * 8
