"""Follows each page of the docs as a reader would, from top to bottom, in an empty folder.

- A Python block is a whole program, unless its first line is `# Continues the example above.` A comment after a
  `print` is what it must print.
- A Python block whose first line is a comment with a file's name is saved as that file instead. So is a JSON block
  after a line that ends in "as `NAME`:". Files named `test_*.py` are run with pytest at the end.
- Each command of a console block runs, and must print what follows it. One that ends with `&` serves until the page
  is done. Commands that a reader has to adapt go in an `sh` block.

Only the ports 8000 to 8009 are changed, to free ones. Where a page needs something of the reader's own, such as an
identity provider, it says so after "**You supply**", and a module in tests/docs_setup stands in for that.
"""

import collections
import contextlib
import dataclasses
import importlib.util
import inspect
import os
import pkgutil
import re
import runpy
import shlex
import socket
import subprocess
import sys
import types
from functools import partial
from pathlib import Path

import pytest

import mcpdial.adapters
from mcpdial.server import Limits, Server
from tests.support import eventually, free_port

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SERVER_PAGES = ROOT / "docs" / "server"
BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?^```(python|console|json)\n((?:# (\w+\.py)\n)?.*?)^```", re.M | re.S)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.M)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
CONTINUES = "# Continues the example above.\n"


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))


def supplied_by_the_reader(page):
    """Sets it up, and gives the texts to replace. The module for docs/client/auth.md is client_auth.py."""
    if "**You supply**" not in page.read_text():
        return contextlib.nullcontext({})
    name = "_".join(page.relative_to(ROOT / "docs").with_suffix("").parts).lower()
    return importlib.import_module(f"tests.docs_setup.{name}").setup()


def without_debug_mode():
    """It reports the slow steps of a busy machine, and on Python 3.15 makes granian hang."""
    return os.environ | {"PYTHONASYNCIODEBUG": ""}


def run(command):
    return subprocess.run(
        command, shell=True, env=without_debug_mode(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


@contextlib.contextmanager
def in_background(command):
    with subprocess.Popen(shlex.split(command), env=without_debug_mode()) as process:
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


def wait_for_servers(text):
    for port in re.findall(r"//127.0.0.1:(\d+)", text):
        eventually(partial(is_listening, int(port)), 60)


def run_commands(text, servers):
    for command, expected in COMMAND.findall(text):
        if command.endswith(" &"):
            servers.enter_context(in_background(command.removesuffix(" &")))
            continue
        wait_for_servers(command)
        assert run(command).stdout.strip() == expected.strip(), command


def run_python(source, module, capsys):
    wait_for_servers(source)
    exec(compile(source, "<example>", "exec", dont_inherit=True), vars(module))
    printed = iter(capsys.readouterr().out.splitlines())
    for expected in re.findall(r"^\s*print\(.*\)  # (.*)", source, re.M):
        assert expected in printed, source


@pytest.mark.usefixtures("empty_folder")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text())],
    ids=lambda page: page.relative_to(ROOT).as_posix(),
)
def test_examples(page, capsys, caplog, monkeypatch):
    caplog.set_level("NOTSET", "mcpdial.requests")  # puts it back after the example that sets it
    ports = collections.defaultdict(free_port)
    with supplied_by_the_reader(page) as replacements, contextlib.ExitStack() as servers:
        for data_file, language, text, python_file in BLOCK.findall(page.read_text()):
            text = re.sub(r"\b800\d\b", lambda found: str(ports[found[0]]), text)
            for old, new in replacements.items():
                text = text.replace(old, new)
            if data_file or python_file:
                Path(data_file or python_file).write_text(text)
            elif language == "console":
                run_commands(text, servers)
            elif language == "python":
                if not text.startswith(CONTINUES):
                    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
                run_python(text, module, capsys)
        if list(Path().glob("test_*.py")):
            assert (tests := run("pytest")).returncode == 0, tests.stdout


def as_stated(limit):
    if limit < 1 << 20:
        return f"{limit:,}"
    return f"{limit / 2**20:g} MiB" if limit < 1 << 30 else f"{limit / 2**30:g} GiB"


def test_every_setting_and_limit_of_a_server_is_in_its_table():
    settings = (SERVER_PAGES / "serving.md").read_text().partition("## Settings")[2]
    for name in list(inspect.signature(Server).parameters)[2:]:
        assert f"`{name}`" in settings
    stated = {}
    for names, values in re.findall(r"^\| (`.*?`) \| (.*?) \|", (SERVER_PAGES / "limits.md").read_text(), re.MULTILINE):
        stated |= zip(re.findall(r"\w+", names), values.split("; "), strict=True)
    assert stated == {name: as_stated(value) for name, value in dataclasses.asdict(Limits()).items()}


def test_links_lead_somewhere():
    for page in PAGES:
        for link, heading in LINK.findall(page.read_text()):
            target = page.parent / link if link else page
            assert target.exists(), f"{page.name}: {link}"
            if heading:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert heading in anchors, f"{page.name}: {link}#{heading}"


def test_the_index_leads_to_every_page():
    indexes = [ROOT / "docs" / "README.md", ROOT / "docs" / "cli" / "README.md"]
    linked = {index.parent / link for index in indexes for link, _ in LINK.findall(index.read_text())}
    assert set(ROOT.glob("docs/**/*.md")) - linked <= {indexes[0]}


def exported_by(name):
    if not name.startswith("mcpdial.adapters."):
        return importlib.import_module(name).__all__
    source = Path(importlib.util.find_spec(name).origin).read_text()  # its framework is not installed
    return re.findall(r"\w+", re.search(r"^__all__ = (.*)", source, re.M)[1])


def test_the_api_reference_has_every_exported_name_with_its_docstring(tmp_path):
    script = ROOT / "docs" / "api.py"
    subprocess.run([sys.executable, script, tmp_path], check=True)
    modules = runpy.run_path(str(script))["MODULES"]
    adapters = [each.name for each in pkgutil.iter_modules(mcpdial.adapters.__path__, "mcpdial.adapters.")]
    imported = [name for page in PAGES for name in re.findall(r"^from (mcpdial\S*) import", page.read_text(), re.M)]
    assert {name for name in [*adapters, *imported] if "._" not in name} <= set(modules)

    for module in modules:
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text()
        documented = re.findall(r'<a class="headerlink" href="#([\w.]+)"></a>\s*<div class="docstring">', page)
        assert set(exported_by(module)) - set(documented) == set(), module
        methods = re.findall(r'<div id="(\w+\.[a-z]\w*)" class="classattr">\s*<div class="attr function">', page)
        assert set(methods) - set(documented) == set(), module
        if module == "mcpdial":
            assert {"Client.call_tool", "Client.close", "Hub.status"} <= set(methods)
            awaited = re.findall(r'id="([\w.]+)" class="classattr">\s*<div .*\s*<span class="def">async', page)
            assert {"AsyncClient.ping", "AsyncToolbox.run"} <= set(awaited)
            assert not {"Client.ping", "Toolbox.run"} & set(awaited)
