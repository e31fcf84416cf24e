"""Runs the examples in the README and under docs/.

The Python blocks of a page run in order, in one namespace, with the demo server in place of example.com. A comment
after a `print` is what it must print. A module in tests/docs_setup, named after the page, may supply more servers.
"""

import ast
import asyncio
import contextlib
import importlib
import inspect
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

from mcpdial.testing.demo import demo

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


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
    name = page.stem.replace("-", "_")
    if not (ROOT / "tests" / "docs_setup" / f"{name}.py").exists():
        return contextlib.nullcontext({})
    return importlib.import_module(f"tests.docs_setup.{name}").setup()


@pages_with("python")
def test_python_examples(page, capsys, monkeypatch):
    module = types.ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    with demo.serve_http() as url, set_up(page) as replacements:
        for source in blocks(page, "python"):
            for old, new in [*(replacements or {}).items(), ("https://example.com/mcp", url)]:
                source = source.replace(old, new)
            code = compile(source, f"<{page.name}>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
            if inspect.iscoroutine(outcome := eval(code, vars(module))):
                asyncio.run(outcome)
            printed = iter(capsys.readouterr().out.splitlines())
            for expected in re.findall(r"^\s*print\(.*\)  # (.*)", source, re.MULTILINE):
                assert expected in printed, source


@pages_with("console")
def test_console_examples(page, monkeypatch):
    monkeypatch.delenv("PYTHONASYNCIODEBUG")  # which reports the slow steps of a busy machine
    for block in blocks(page, "console"):
        for command, expected in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            if re.match(r"mcpdial .*\bdemo\b", command) and "serve-demo" not in command:
                run = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
                assert run.stdout.strip() == expected.strip(), command


def test_links_lead_somewhere():
    for page in PAGES:
        for link in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text()):
            assert (page.parent / link).exists(), f"{page.name}: {link}"
