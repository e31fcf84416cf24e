import sys

import click

from ...completing import server_argument
from ...options import ALL, ANSWERS, Options, with_options
from ...output import can_ask, is_terminal
from ...server import find_server
from .runner import Shell


@with_options(*ALL, *ANSWERS)
@server_argument
@click.option("--keep-going", is_flag=True, help="Go on with a script after a command has failed.")
def command(options: Options, server: str, keep_going: bool) -> int:
    """Run commands on one connection, so that the server keeps its state.

    Write each as usual, without `mcpdial` and SERVER. A terminal has history and Tab. From a pipe or a file it runs a
    script, which stops at the first failure, with that exit status.

    \b
    Examples:
      mcpdial shell demo
      printf 'call add a=2 b=3\\nread demo://readme\\n' | mcpdial shell demo --json
    """
    with find_server(server, options).hold() as held:
        shell = Shell(held, options)
        if can_ask() and is_terminal(sys.stdout):
            from .terminal import interact

            return interact(shell, server)
        return shell.run_script(keep_going=keep_going or is_terminal(sys.stdin))
