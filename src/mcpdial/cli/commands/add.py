import click

from ... import ConfigError, find_configs
from ..._logs import logger
from ...config.editing import own_file, put_server
from ...config.entries import entry_of
from ..completing import server_argument
from ..configs import short_path
from ..entries import OPTIONS, written_for
from ..options import Options, with_options
from ..output import show, show_json
from ..targets import is_name


@with_options(*OPTIONS)
@click.argument("name")
@server_argument
@click.option("-f", "--force", is_flag=True, help="Replace a server of that name.")
def command(options: Options, name: str, server: str, force: bool) -> None:
    """Give a server a name, in mcpdial's own configuration file.

    It starts nothing. SERVER may be another name, whose entry is then copied. `-e NAME` and ${NAME} are stored as
    references, and filled in at each use, which keeps a secret out of the file.

    \b
    Examples:
      mcpdial add notes 'stdio:python server.py' -e NOTES_KEY
      mcpdial add crm https://example.com/mcp -H 'X-Key: ${CRM_KEY}'
    """
    if not is_name(name):
        raise click.UsageError("The name comes first, and then the URL or the command line.")
    if name == "demo" or not (name and name.isprintable() and name == name.strip()) or name.startswith("-"):
        raise ConfigError(f"{name!r} cannot be a server's name. It must be plain text, and not demo or an option.")
    raw, path = written_for("plain", name, server, options).entry, own_file()
    if problem := (entry := entry_of(name, raw)).problem:
        raise ConfigError(f"The server could not be used: {problem}.")
    has_replaced = put_server(path, name, raw, may_replace=force)
    if options.json:
        show_json({"name": name, "file": str(path), "target": entry.display, "replaced": has_replaced})
    else:
        show(f"{'Replaced' if has_replaced else 'Added'} {name} in {short_path(path)}: {entry.display}")
    files = [file.path for file in find_configs() if name in file.entries]
    if len(files) > 1 and files[0] == path:
        logger.warning("It hides the server of that name in %s.", short_path(files[1]))
    elif len(files) > 1:
        logger.warning("In this project, the name means the server in %s.", short_path(files[0]))
