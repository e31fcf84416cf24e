from ..._background import control, records
from ..completing import server_argument
from ..failures import suggestion
from ..options import Options, with_options
from ..output import show, show_json, status


@with_options("json")
@server_argument
def command(options: Options, server: str) -> None:
    """End a server from `mcpdial start`, with its calls and tasks, and remove its record and its log.

    It returns once the server has ended. Stopping one that is not started is no failure.

    \b
    Examples:
      mcpdial stop browser
    """
    status([("Stopping...", "dim")])
    was_started = control.stop(server)
    status()
    if options.json:
        show_json({"stopped": was_started})
    elif was_started:
        show(f"Stopped {server}.")
    else:  # not quoted, since it may be a URL or a command line with a secret
        show(f"No started server has that name.{suggestion(server, records.names())}")
