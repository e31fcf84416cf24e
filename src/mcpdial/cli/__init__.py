"""The command line. Each command is a module in `commands`, and the modules here are what they share."""

import atexit
import gc
import os
import re
import sys
import warnings
from contextlib import suppress

import click

from .. import McpError, __version__
from .commands import COMPLETION_VARIABLE, JOBS, LONG_RUNNING, SUMMARIES, load
from .failures import INTERRUPTED, PIPE_CLOSED, exit_status, is_closed_pipe, report, unknown
from .output import status

_EXAMPLES = """
  mcpdial list demo                 mcpdial info https://example.com/mcp
  mcpdial call demo add a=2 b=3     mcpdial check 'stdio:python server.py'
  mcpdial COMMAND --help            mcpdial --version
"""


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
        return load(cmd_name)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write_paragraph()
        for job, rows in JOBS.items():
            for number, (names, summary) in enumerate(rows.items()):
                formatter.write(f"  {'' if number else job:12}{names:22}{summary}\n")
        formatter.write(_EXAMPLES)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]}, options_metavar="")
@click.version_option(__version__, message="mcpdial %(version)s")
def mcpdial() -> None:
    """Look at, script and debug MCP servers. SERVER is a URL, 'stdio:COMMAND LINE', a name from `mcpdial servers`,
    or demo. Options go after the command.
    """


def main() -> None:
    # Looking for cycles, during the imports and at exit, would take a sixth of a short command's time.
    atexit.register(gc.freeze)
    if LONG_RUNNING.isdisjoint(sys.argv[1:2]):
        gc.set_threshold(50_000)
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
        if not is_closed_pipe(error):
            raise
        # Python would try to flush them again as it exits, and complain.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(PIPE_CLOSED)


def _run(arguments: list[str]) -> int:
    """Not click's own `main`, which has other exit statuses, and on Windows expands arguments into file names."""
    try:
        with mcpdial.make_context("mcpdial", arguments[:] or ["--help"]) as ctx:
            return mcpdial.invoke(ctx) or 0
    except click.exceptions.Exit as end:
        return end.exit_code
    except (McpError, click.ClickException, OSError) as error:
        if is_closed_pipe(error):
            raise
        if isinstance(error, click.UsageError) and any(re.fullmatch(r"stdio:\S*", each) for each in arguments[:-1]):
            error.add_note("A command line with arguments goes in quotes, as in 'stdio:python server.py'.")
        if isinstance(error, click.NoSuchOption) and arguments[0] in ("call", "prompt", "request"):
            error.add_note("The server's own arguments have no dashes: NAME=VALUE.")
        report(error, is_json="--json" in arguments)
        return exit_status(error)
