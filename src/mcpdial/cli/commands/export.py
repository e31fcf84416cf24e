import sys

import click

from ...config.writing import SPELLINGS
from ..completing import server_argument
from ..entries import OPTIONS, written_for
from ..options import Options, with_options
from ..output import is_terminal, show, show_json, write
from ..targets import is_name


@with_options(*OPTIONS)
@server_argument
@click.argument("host", type=click.Choice(list(SPELLINGS)), metavar="HOST")
@click.option("--as", "name", metavar="NAME", help="What the host is to call it.")
def command(options: Options, server: str, host: str, name: str | None) -> None:
    """Print a server's entry for a host's configuration file. It writes no file.

    Variables stay references. What the host cannot be told gets a warning. HOST is one of: {hosts}.

    \b
    Examples:
      mcpdial export demo vscode
      mcpdial export https://example.com/mcp codex --as crm
    """
    if not (name or is_name(server)):
        raise click.UsageError("A URL or a command line needs a name: --as NAME.")
    written = written_for(host, name or server, server, options)
    if options.json:
        show_json({"name": name or server, "host": host, "entry": written.entry, "text": written.text})
    elif is_terminal(sys.stdout):
        show(written.text)
    else:
        write(written.text + "\n")


command.help = (command.help or "").format(hosts=", ".join(SPELLINGS))
