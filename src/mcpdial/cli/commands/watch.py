import time
from itertools import islice

import click

from ... import CapabilityError, Event
from ..._logs import logger
from ..completing import names_of, server_argument
from ..options import ALL, Options, with_options
from ..output import as_json, eprint, one_line, show, show_safe
from ..server import find_server

_LISTS = {"tools": "tools", "prompts": "prompts", "resource_list": "resources"}


@with_options(*ALL)
@server_argument
@click.argument("uris", metavar="[URI]...", nargs=-1, shell_complete=names_of("resources"))
@click.option("-n", "--count", type=click.IntRange(1), metavar="N", help="Stop after so many events.")
def command(options: Options, server: str, uris: tuple[str, ...], count: int | None) -> None:
    """Print change events as they come, until Ctrl-C.

    With no URI, it watches the lists of tools, resources and prompts. With --json, each event is a line of JSON.

    \b
    Examples:
      mcpdial watch https://example.com/mcp
      mcpdial watch files file:///notes.md --count 1
    """
    lists = not uris
    with (
        find_server(server, options).connect() as client,
        client.listen(tools=lists, prompts=lists, resource_list=lists, resources=uris) as events,
    ):
        watched = [label for name, label in _LISTS.items() if getattr(events.agreed, name)] + events.agreed.resources
        if not watched:
            what = "those resources" if uris else "its lists"
            raise CapabilityError(f"The server does not report changes to {what}.")
        if refused := [uri for uri in uris if uri not in watched]:
            logger.warning("The server does not report changes to %s.", ", ".join(refused))
        eprint(as_json({"watching": watched}) if options.json else [(f"Watching {', '.join(watched)}.", "dim")])
        for event in islice(events, count):
            _show(event, is_json=options.json)


def _show(event: Event, *, is_json: bool) -> None:
    if is_json:
        params = {"params": {"uri": event.uri}} if event.uri else {}
        show_safe(as_json({"missed": True} if event.missed else {"method": event.method, **params}))
        return
    what = "missed" if event.missed else event.method.removeprefix("notifications/")
    detail = "some events may have been lost" if event.missed else event.uri
    show([(time.strftime("%H:%M:%S  "), "dim"), (what, "cyan"), (f"  {one_line(detail, 2000)}" if detail else "", "")])
