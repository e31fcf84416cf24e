"""The command line. Each command is a module in `commands`, and the modules here are what they share."""

import errno
import os
import re
import sys
import warnings
from contextlib import suppress
from importlib import import_module

import click

from .. import McpError, __version__
from .commands import COMPLETION_VARIABLE, SUMMARIES
from .failures import INTERRUPTED, PIPE_CLOSED, exit_status, report, unknown
from .output import status


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            ctx.fail(f"The command comes first, and options such as {error.option_name} after it.")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUMMARIES:
            if not (ctx.resilient_parsing or cmd_name.startswith("-")):
                ctx.fail(unknown("command", cmd_name, SUMMARIES))
            return None
        command: click.Command = import_module(f"{__name__}.commands.{cmd_name.replace('-', '_')}").command
        command.name, command.short_help = cmd_name, SUMMARIES[cmd_name]
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUMMARIES.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]}, options_metavar="")
@click.version_option(__version__, message="mcpdial %(version)s")
def mcpdial() -> None:
    """Look at, script and debug MCP servers.

    SERVER is a URL, 'stdio:COMMAND LINE', a name from `mcpdial servers`, or demo. Options go after the command.

    \b
    Examples:
      mcpdial list demo
      mcpdial call demo add a=2 b=3
      mcpdial info https://example.com/mcp
      mcpdial check 'stdio:python server.py'
    """


def main() -> None:
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # it is closed, so its descriptor would go to the next file or socket
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
    if instruction := os.environ.get(COMPLETION_VARIABLE):
        from click.shell_completion import shell_complete

        sys.exit(shell_complete(mcpdial, {}, "mcpdial", COMPLETION_VARIABLE, instruction))
    try:
        sys.exit(_run(sys.argv[1:]))
    except KeyboardInterrupt:
        warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # it may come between making and running
        with suppress(OSError):
            status()
        sys.exit(INTERRUPTED)
    except OSError as error:
        if not _is_closed_pipe(error):
            raise
        # Python would try to flush them again as it exits, and complain.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(PIPE_CLOSED)


def _is_closed_pipe(error: Exception) -> bool:
    """Windows reports a write to one as an invalid argument."""
    is_invalid = isinstance(error, OSError) and error.errno == errno.EINVAL and error.filename is None
    return isinstance(error, BrokenPipeError) or (is_invalid and sys.platform == "win32")


def _run(arguments: list[str]) -> int:
    """Not click's own `main`, which has other exit statuses, and on Windows expands arguments into file names."""
    try:
        with mcpdial.make_context("mcpdial", arguments[:] or ["--help"]) as ctx:
            return mcpdial.invoke(ctx) or 0
    except click.exceptions.Exit as end:
        return end.exit_code
    except (McpError, click.ClickException, OSError) as error:
        if _is_closed_pipe(error):
            raise
        if isinstance(error, click.UsageError) and any(re.fullmatch(r"stdio:\S*", each) for each in arguments[:-1]):
            error.add_note("A command line with arguments goes in quotes, as in 'stdio:python server.py'.")
        report(error, is_json="--json" in arguments)
        return exit_status(error)
