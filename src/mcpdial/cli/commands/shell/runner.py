"""Runs the usual commands on one connection. `terminal` adds a prompt, history and completion."""

import re
import shlex
import sys
from collections.abc import Callable
from copy import copy
from typing import Any

import click

from .... import ConfigError, McpError
from ...failures import Failure, exit_status, is_closed_pipe, report, to_dict, unknown
from ...observing import show_logs
from ...options import ALL, ANSWERS, Options
from ...output import end_line, show, show_json, status
from ...server import SelectedServer
from .. import SUMMARIES, load

COMMANDS = ("info", "list", "describe", "call", "read", "prompt", "task", "request", "watch")
# Any other shared option is one of the connection, and so of the shell.
LINE_OPTIONS = ("json", "timeout", "max_time", "answer", "trace")
MAX_COMMAND = 128 << 10  # as much as Linux allows one argument
_CLOSED_QUOTES = re.compile(r"""(?:[^'"\\]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+")*+""", re.DOTALL)


def read_command(read_line: Callable[[bool], str]) -> str:
    """`read_line` is told whether it continues a command, and raises EOFError at the end."""
    text = read_line(False)
    if text.lstrip().startswith("#"):
        return ""
    while len(text) <= MAX_COMMAND:
        if not (rest := _CLOSED_QUOTES.sub("", text, count=1)):
            return text
        try:
            text = (text[:-1] if rest == "\\" else text + "\n") + read_line(True)
        except EOFError:
            raise ConfigError("The input ended inside quotes, or after a backslash.") from None
    raise ConfigError(f"A command has over {MAX_COMMAND >> 10} KiB. Give a long value with --file.")


class Shell(click.Group):
    """The commands that work on one server, without their SERVER argument."""

    def __init__(self, server: SelectedServer, options: Options) -> None:
        super().__init__("")
        self.server, self._options = server, options
        self.has_ended = False

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS, "help", "exit"]

    def get_command(self, ctx: click.Context | None, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return click.Command(cmd_name) if cmd_name in ("help", "exit") else None
        command = copy(load(cmd_name))
        function = command.callback.__wrapped__  # type: ignore[union-attr]
        fixed = {"server", *ALL, *ANSWERS} - {*LINE_OPTIONS}
        command.params = [each for each in command.params if each.name not in fixed]
        command.help = (command.help or "").partition("\b")[0]  # without the examples, which name a server

        def run(**given: Any) -> Any:
            own = {name: value for name in LINE_OPTIONS if (value := given.pop(name, None))}
            options = self._options._replace(**own)
            show_logs(options.log_level, trace=options.trace, is_json=options.json)
            return function(options, server="", **given)

        command.callback = run
        return command

    def run(self, text: str, place: str = "") -> int:
        """Runs one command, reports its failure, and gives its exit status."""
        words = shlex.split(text)
        try:
            return self._invoke(*words) if words else 0
        except click.exceptions.Exit as end:
            return end.exit_code
        except (McpError, click.ClickException, OSError) as error:
            if is_closed_pipe(error):
                raise
            return self.fail(error, place, is_json="--json" in words)
        finally:
            status()
            end_line()

    def fail(self, error: Failure, place: str = "", *, is_json: bool = False) -> int:
        has_output = end_line()
        if place:
            error.add_note(f"That was {place}.")
        report(error, is_json=is_json or self._options.json)
        if self._options.json and not has_output:  # a program that waits for a line for each command gets one
            show_json({"error": to_dict(error)})
        return exit_status(error)

    def _invoke(self, name: str, *words: str) -> int:
        if name in ("exit", "quit"):
            self.has_ended = True
            return 0
        if name == "help":
            return self._invoke(words[0], "--help") if words and words[0] in COMMANDS else self._help()
        if (command := self.get_command(None, name)) is None:
            if name == "mcpdial":
                raise click.UsageError("In the shell, leave out `mcpdial` and SERVER, as in `call add a=2 b=3`.")
            raise click.UsageError(unknown("command", name, [*COMMANDS, "help", "exit"]))
        with command.make_context(name, list(words), obj=self.server, help_option_names=["-h", "--help"]) as ctx:
            return command.invoke(ctx) or 0

    def _help(self) -> int:
        summaries = {name: SUMMARIES[name] for name in COMMANDS}
        summaries |= {"help": "Show this, or with a command's name its options", "exit": "Leave, as Ctrl-D does"}
        if self._options.json:
            show_json({"commands": summaries})
        else:
            show("\n".join(f"{name:10}{summary}" for name, summary in summaries.items()))
        return 0

    def run_script(self, *, keep_going: bool) -> int:
        """Each command runs as soon as it has been read. Gives the exit status of the first failure."""
        number = first_failure = 0
        with open(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False) as script:

            def read_line(_: bool) -> str:
                nonlocal number
                if not (line := script.readline(MAX_COMMAND + 2)):
                    raise EOFError
                if "\0" in line:
                    raise ConfigError("The script is not UTF-8 text. Save it as UTF-8.")
                if len(line) > MAX_COMMAND + 1:  # or the rest of a comment would pass for a command
                    raise ConfigError(f"A line has over {MAX_COMMAND >> 10} KiB. Give a long value with --file.")
                number += 1
                return line.removesuffix("\n")

            while not self.has_ended and (keep_going or not first_failure):
                place = f"line {number + 1} of the script"
                try:
                    text = read_command(read_line)
                except EOFError:
                    break
                except ConfigError as error:  # where the next command starts is not known
                    return self.fail(error, place)
                outcome = self.run(text, place)
                first_failure = first_failure or outcome
        return first_failure
