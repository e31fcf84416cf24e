import os
import shlex

import click

from ... import ConfigError, Http, ServerSetup
from ..._background import control
from ..completing import server_argument
from ..configs import find_setup, short_path
from ..options import ALL, SECONDS, Options, with_options
from ..output import can_ask, show, show_json, status
from ..started import file_with
from ..targets import adjusted, check_options, direct_target, is_name

IDLE = 3600
MAX_NAME = 200


@with_options(*ALL)
@server_argument
@click.option("--as", "name", metavar="NAME", help="What other commands call it. A URL or a command line needs this.")
@click.option("--idle", type=SECONDS, default=IDLE, metavar="SECONDS", help=f"End if unused so long. Default: {IDLE}.")
def command(options: Options, server: str, name: str | None, idle: float) -> None:
    """Keep a connection in the background, so that the server keeps its state between commands.

    Other commands use it by its name, until `mcpdial stop`. If its state is lost, they fail and say so. Starting one
    that runs changes nothing. `mcpdial servers` shows it, and `mcpdial servers --log NAME` its log.

    \b
    Examples:
      mcpdial start 'stdio:npx @playwright/mcp' --as browser
      mcpdial call browser browser_navigate url=https://example.com
      mcpdial call browser browser_snapshot
      mcpdial stop browser
    """
    name = _checked_name(server, name, options.config)
    if (target := direct_target(server, options.config)) is None:
        _, setup = source = find_setup(server, options.config, may_ask=can_ask())
    else:
        source, setup = None, ServerSetup(target)
    check_options(options, is_http=isinstance(setup.target, Http))
    setup = adjusted(setup, options)
    if options.root:  # commands may run in other folders
        setup.options["roots"] = [
            each if "://" in each else os.path.abspath(os.path.expanduser(each)) for each in options.root
        ]
    status([("Starting...", "dim")])
    record, is_new = control.start(name, setup, source, min(idle, 1e9))
    status()
    if options.json:
        show_json(record.summary() | {"alreadyStarted": not is_new})
    else:
        start = f"Started {name}." if is_new else f"{name} is started already."
        show(f"{start} It ends with `mcpdial stop {shlex.quote(name)}`, or when unused for {record.idle:.10g} s.")


def _checked_name(server: str, name: str | None, config: str | None) -> str:
    if name is None and not is_name(server):
        raise click.UsageError("Other commands need a name for it. Give one with --as NAME.")
    if name is None or (name == server and is_name(name)):
        return server
    if not (is_name(name) and name.strip() and name.isprintable() and len(name) <= MAX_NAME) or name[0] == "-":
        raise click.UsageError("--as takes a short name, such as browser.")
    file = file_with(name, None) or (file_with(name, config) if config else None)
    if file or name == "demo":
        whose = f"a server in {short_path(file)}" if file else "the demo server"
        raise ConfigError(f"{name!r} is the name of {whose}. Choose another for --as.")
    return name
