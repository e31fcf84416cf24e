import json
import os
from pathlib import Path
from typing import Any

import click

from ... import Client, ConfigError
from ..._files import replace_file
from ...config.text import read_bytes
from ..changes import LISTS, Change, compare
from ..completing import server_argument
from ..layout import paragraph
from ..options import ALL, Options, with_options
from ..output import as_json, counted, one_line, show, show_json
from ..schemas import as_dict
from ..server import SelectedServer, find_server, list_templates

FORMAT_VERSION = 1
_COLOURS = {"added": "green", "removed": "red", "reworded": "cyan", "changed": "yellow"}


@with_options(*ALL)
@server_argument
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--save", is_flag=True, help="Write the definitions to FILE, and exit with 0.")
@click.option("--fail-on", type=click.Choice(["any", "breaking"]), default="any", help="Which changes. Default: any.")
def command(options: Options, server: str, file: Path, save: bool, fail_on: str) -> int:
    """Compare a server's definitions with those saved in a file.

    It shows what was added, removed, reworded or changed, and what of that breaks callers. It calls no tool, and exits
    with 1 if there is a change.

    \b
    Examples:
      mcpdial diff demo demo.json --save
      mcpdial diff demo demo.json --fail-on breaking
    """
    if not (save or file.exists()):
        raise ConfigError(f"There is no file {file}. To save the definitions there, pass --save.")
    before = _load(file) if file.exists() and (not save or os.path.getsize(file)) else None
    found = find_server(server, options)
    found.answers = None  # a server may list more for a client that takes questions, and CI has no terminal
    with found.connect() as client:
        now = _definitions(found, client)
    changes = [] if before is None else compare(before, now)
    if save:
        try:
            replace_file(file, (as_json(now, 2) + "\n").encode(), mode=0o666)
        except OSError as error:
            raise ConfigError(f"Cannot save to {file}: {error.strerror}.") from None
    breaking = sum(each.is_breaking for each in changes)
    is_ok = save or not (breaking if fail_on == "breaking" else changes)
    if options.json:
        show_json({"ok": is_ok, "saved": save, "breaking": breaking, "changes": [each.to_dict() for each in changes]})
    else:
        for each in changes:
            _show(each)
        if before is not None:
            show(f"{counted(len(changes), 'change')}, {breaking:,} breaking." if changes else "No changes.")
        if save:
            show(f"Saved {', '.join(counted(len(now[key]), noun) for key, (noun, _) in LISTS.items())} to {file}.")
    return 0 if is_ok else 1


def _definitions(server: SelectedServer, client: Client) -> dict[str, Any]:
    """In the order of their names, so that the file changes only when the server does."""
    declared = client.server_capabilities
    lists: dict[str, Any] = {
        "tools": [] if declared.tools is None else server.tools(client),
        "prompts": [] if declared.prompts is None else client.list_prompts(),
        "resourceTemplates": [] if declared.resources is None else list_templates(client),
    }
    wires = {
        key: sorted((each.to_dict() for each in lists[key]), key=lambda each: each[by])
        for key, (_, by) in LISTS.items()
    }
    return {"version": FORMAT_VERSION, "instructions": client.instructions, **wires}


def _load(file: Path) -> dict[str, Any]:
    """Also before --save, which must not replace a file of another kind."""
    data = read_bytes(file)
    try:
        saved = as_dict(json.loads(data))
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{file} is not JSON: {error}. It was left as it is.") from None
    if not all(isinstance(saved.get(key), list) for key in LISTS) or "version" not in saved:
        raise ConfigError(f"{file} is not from `mcpdial diff --save`. It was left as it is.")
    if saved["version"] != FORMAT_VERSION:
        raise ConfigError(f"{file} has format version {saved['version']!r}, which this mcpdial does not know.")
    for key, (noun, by) in LISTS.items():
        if not all(isinstance(each, dict) and isinstance(each.get(by), str) for each in saved[key]):
            raise ConfigError(f"{file} is damaged: a {noun} in it has no {by}.")
    return saved


def _show(change: Change) -> None:
    where = " ".join(filter(None, [change.subject, one_line(change.name), one_line(change.path)]))
    mark = ("BREAKING ", "red") if change.is_breaking else (" " * 9, "")
    show(
        [
            mark,
            (f"{change.kind:9}", _COLOURS[change.kind]),
            (where, "bold"),
            (change.detail and f": {change.detail}", ""),
        ]
    )
    if change.kind == "reworded":  # in full: what a model is told may hide at the end
        for sign, text in (("- ", change.before), ("+ ", change.after)):
            if text is not None:
                paragraph([(sign, "dim"), (text if isinstance(text, str) else as_json(text), "")], 11)
