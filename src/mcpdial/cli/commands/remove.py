import click

from ... import ConfigError, find_configs
from ..._logs import logger
from ...config.editing import own_file, remove_server
from ..completing import complete_server
from ..configs import short_path
from ..failures import unknown
from ..options import Options, with_options
from ..output import show_either


@with_options("json")
@click.argument("name", shell_complete=complete_server)
def command(options: Options, name: str) -> None:
    """Take a server out of mcpdial's own configuration file.

    A login to it stays, so run `mcpdial logout` first. A host's file is never changed.

    \b
    Example:
      mcpdial remove notes
    """
    path = own_file()
    was_there, files = remove_server(path, name), find_configs()
    other = next((short_path(file.path) for file in files if name in file.entries), None)
    if not was_there and other:
        raise ConfigError(f"{name!r} is in {other}. mcpdial writes no host's file, so remove it there.")
    if not was_there:
        raise ConfigError(
            unknown("server", name, [each for file in files if file.path == path for each in file.entries])
        )
    show_either({"name": name, "file": str(path)}, f"Removed {name} from {short_path(path)}.", is_json=options.json)
    if other:
        logger.warning("The name now means the server in %s.", other)
