"""Runs the examples in the README and under docs/.

The Python blocks of a page run in order, in one namespace, with the demo server in place of example.com. A comment
after a `print` is what it must print. A module in tests/docs_setup, named after the page, may supply more servers.

A block whose first line is a comment with a file's name is saved as that file instead. Under docs/server/, every
command of a console block runs beside those files, and one that ends with `&` serves until the page is done.
"""

import ast
import asyncio
import collections
import contextlib
import dataclasses
import importlib
import inspect
import os
import re
import shlex
import socket
import subprocess
import sys
import types
from functools import partial
from pathlib import Path

import pytest

from mcpdial.server import Limits, Server
from mcpdial.testing.demo import demo
from tests.support import eventually, free_port

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MANUAL = ROOT / "docs" / "server"
FILE_NAME = re.compile(r"# (\w+\.py)\n")


def pages_with(language):
    pages = [page for page in PAGES if f"```{language}\n" in page.read_text()]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


def set_up(page):
    name = (page.parent.name if page.stem == "README" and page.parent != ROOT else page.stem).replace("-", "_")
    if not (ROOT / "tests" / "docs_setup" / f"{name}.py").exists():
        return contextlib.nullcontext({})
    return importlib.import_module(f"tests.docs_setup.{name}").setup()


@pages_with("python")
def test_python_examples(page, capsys, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with demo.serve_http() as url, set_up(page) as replacements:
        for source in blocks(page, "python"):
            if FILE_NAME.match(source):
                continue
            for old, new in [*(replacements or {}).items(), ("https://example.com/mcp", url)]:
                source = source.replace(old, new)
            code = compile(source, f"<{page.name}>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if inspect.iscoroutine(outcome := eval(code, vars(module))):
                asyncio.run(outcome)
            printed = iter(capsys.readouterr().out.splitlines())
            for expected in re.findall(r"^\s*print\(.*\)  # (.*)", source, re.MULTILINE):
                assert expected in printed, source


def commands(page):
    pattern = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
    return [each for block in blocks(page, "console") for each in pattern.findall(block)]


def run(command):
    return subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


@contextlib.contextmanager
def in_background(command):
    with subprocess.Popen(shlex.split(command)) as process:
        try:
            yield
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pages_with("console")
def test_console_examples(page, monkeypatch):
    monkeypatch.delenv("PYTHONASYNCIODEBUG")  # which reports the slow steps of a busy machine
    if page.parent == MANUAL:
        follow(page)
        return
    for command, expected in commands(page):
        if re.match(r"(printf .*)?mcpdial .*\bdemo\b", command) and "serve-demo" not in command:
            assert run(command).stdout.strip() == expected.strip(), command


def follow(page):
    ports = collections.defaultdict(free_port)

    def with_free_ports(text):
        return re.sub(r"\b800\d\b", lambda found: str(ports[found[0]]), text)

    with set_up(page), contextlib.ExitStack() as servers:
        for source in blocks(page, "python"):
            if name := FILE_NAME.match(source):
                Path(name[1]).write_text(with_free_ports(source))
        for command, expected in commands(page):
            command = with_free_ports(command)
            if command.endswith(" &"):
                servers.enter_context(in_background(command.removesuffix(" &")))
                continue
            for port in re.findall(r"//127.0.0.1:(\d+)", command):
                eventually(partial(is_listening, int(port)), 60)
            assert run(command).stdout.strip() == expected.strip(), command
        if list(Path().glob("test_*.py")):
            assert (tests := run("pytest")).returncode == 0, tests.stdout


def test_every_setting_and_limit_of_a_server_is_in_its_table():
    settings = (MANUAL / "serving.md").read_text().partition("## Settings")[2]
    for name in list(inspect.signature(Server).parameters)[2:]:
        assert f"`{name}`" in settings
    stated = {}
    for names, values in re.findall(r"^\| (`.*?`) \| (.*?) \|", (MANUAL / "limits.md").read_text(), re.MULTILINE):
        stated |= zip(re.findall(r"\w+", names), values.split("; "), strict=True)
    assert stated == {
        name: f"{value >> 20} MiB" if value >= 1 << 20 else f"{value:,}"
        for name, value in dataclasses.asdict(Limits()).items()
    }


def test_links_lead_somewhere():
    for page in PAGES:
        for link, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if heading:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert heading in anchors, f"{page.name}: {link}#{heading}"
