"""The options that commands share, in the groups that --help shows them in."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple, get_args

import click

from .. import LogLevel
from .observing import show_logs
from .results import check_destination


class Options(NamedTuple):
    """The values of the shared options."""

    config: str | None = None
    header: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    cacert: str | None = None
    cert: str | None = None
    key: str | None = None
    insecure: bool = False
    protocol_version: str | None = None
    timeout: float | None = None
    connect_timeout: float | None = None
    max_time: float | None = None
    max_message_size: int | None = None
    log_level: LogLevel | None = None
    trace: bool = False
    json: bool = False
    root: tuple[str, ...] = ()
    answer: tuple[str, ...] = ()


class _Seconds(click.FloatRange):
    """A range alone lets `nan` through."""

    name = "number of seconds"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if math.isnan(seconds := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a valid {self.name}.", param, ctx)
        return seconds


SECONDS = _Seconds(0, min_open=True)
_FILE = click.Path(exists=True, dir_okay=False)


class _SharedOption(click.Option):
    """An option of `_GROUPS`. Its help leaves out a range such as "x>0", which tells nobody anything."""

    def get_help_extra(self, ctx: click.Context) -> click.types.OptionHelpExtra:
        return {}


def _option(flags: str, metavar: str | None, help: str, **how: Any) -> click.Option:
    return _SharedOption(flags.split(), metavar=metavar, help=help, is_flag=metavar is None, **how)


_GROUPS = {
    "Reaching the server": [
        _option("--config", "FILE", "Look for servers in this file alone.", type=click.Path()),
        _option("-H --header", "'NAME: VALUE'", "Send an HTTP header. Repeatable.", multiple=True),
        _option("-e --env", "NAME[=VALUE]", "Give a stdio server a variable. NAME alone passes yours.", multiple=True),
        _option("--protocol-version", "DATE", "Use this version, such as 2025-11-25."),
    ],
    "When the server asks": [
        _option("--answer", "NAME=VALUE", "Fill in a form's field; or accept, decline or cancel.", multiple=True),
        _option("--root", "FOLDER", "Offer a folder or a URI to work in. Repeatable.", multiple=True),
    ],
    "TLS": [
        _option("--cacert", "PATH", "Trust the CAs in this file or folder.", type=click.Path(exists=True)),
        _option("--cert", "FILE", "Present this client certificate.", type=_FILE),
        _option("--key", "FILE", "Its key, if that is a separate file.", type=_FILE),
        _option("-k --insecure", None, "Do not check the server's certificate."),
    ],
    "Limits": [
        _option("--timeout", "SECONDS", "The longest wait for an answer.", type=SECONDS),
        _option("--connect-timeout", "SECONDS", "For start-up. Default: --timeout, or 120.", type=SECONDS),
        _option("--max-time", "SECONDS", "For a call, whatever its progress. Default: 3600.", type=SECONDS),
        _option("--max-message-size", "MIB", "The largest message. Default: 64.", type=click.IntRange(1)),
    ],
    "Output": [
        _option("--json", None, "Print JSON, and errors as JSON on stderr."),
        _option("--trace", None, "Show every message on stderr, with its timing."),
        _option(
            "--log-level",
            "LEVEL",
            "Show the server's stderr, and its logs from this level up: debug, info, warning, error and so on.",
            type=click.Choice(get_args(LogLevel)),
        ),
    ],
}
ANSWERS = ("answer",)
ALL = tuple(name for name in Options._fields if name not in ANSWERS)
TLS = ("cacert", "cert", "key", "insecure")
OUTPUT = ("json", "trace", "log_level")


class _Command(click.Command):
    """A command whose help lists the shared options in their groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        params = self.get_params(ctx)
        own = [each for each in params if isinstance(each, click.Option) and not isinstance(each, _SharedOption)]
        for title, group in {"Options": own, **_GROUPS}.items():
            if rows := [row for each in group if each in params and (row := each.get_help_record(ctx))]:
                with formatter.section(title):
                    formatter.write_dl(rows)


def with_options(*names: str) -> Callable[[Callable[..., int | None]], click.Command]:
    """Makes a command that has these shared options. Its function gets them first, and may return an exit status."""

    def make(function: Callable[..., int | None]) -> click.Command:
        @wraps(function)
        def run(**given: Any) -> int | None:
            options = Options(**{name: given.pop(name) for name in names})
            show_logs(options.log_level, trace=options.trace, is_json=options.json)
            return function(options, **given)

        command = click.command(cls=_Command)(run)
        command.params += [each for group in _GROUPS.values() for each in group if each.name in names]
        return command

    return make


output_option = click.option(
    "-o",
    "--output",
    metavar="PATH",
    type=click.Path(writable=True, readable=False),
    callback=lambda _ctx, _option, path: None if path in ("-", None) else check_destination(path),
    help="Save images, audio and blobs in this file or folder. If there are none, save the text.",
)
