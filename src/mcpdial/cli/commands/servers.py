import asyncio
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from time import perf_counter
from typing import Any

import click

from ... import AsyncClient, ConfigEntry, ConfigError, McpError, ServerError
from ..._background import control
from ..._background.records import Files, Record
from ..._wire.versions import is_stateless
from ..configs import config_files, short_path, states_of
from ..failures import exit_status, message_of
from ..layout import paragraph, table
from ..options import OUTPUT, TLS, Options, with_options
from ..output import Styled, counted, eprint, show, show_either, show_json, status
from ..started import is_from
from ..targets import adjusted

PING_TIMEOUT = 20.0
PINGS_AT_ONCE = 8
_COLOURS = {"ok": "green", "failed": "red", "broken": "red", "unapproved": "yellow"}
_COLOURS |= {"started": "green", "gone": "red"}

# With its state, and why it is gone.
_Started = tuple[Record, str, str | None]


@dataclass
class _ServerRow:
    """A configured server, and what a ping has found out about it."""

    entry: ConfigEntry
    state: str
    problem: str | None = None
    version: str | None = None
    era: str = ""
    latency_ms: float | None = None
    exit_status: int = 0

    def is_started_as(self, record: Record) -> bool:
        return record.name == self.entry.name and is_from(record, self.entry.path)

    def to_dict(self) -> dict[str, Any]:
        entry = self.entry
        about = {"name": entry.name, "file": str(entry.path), "transport": entry.transport, "target": entry.display}
        health = {"protocolVersion": self.version, "era": self.era, "latencyMs": self.latency_ms}
        return about | {"state": self.state, "problem": self.problem} | (health if self.version else {})


@with_options("config", "protocol_version", *TLS, "timeout", "connect_timeout", *OUTPUT)
@click.option("--ping", is_flag=True, help="Start or reach each one, for its health, era and latency.")
@click.option("--log", metavar="NAME", help="Print the log of a server from `mcpdial start`.")
def command(options: Options, ping: bool, log: str | None) -> int:
    """List the servers in your configuration files and those that are started, with secrets masked.

    It starts none of them, unless you pass --ping. That gives each 20 s, and fails if any of them does.

    \b
    Examples:
      mcpdial servers
      mcpdial servers --ping --config .mcp.json
    """
    if log is not None:
        _show_log(log, is_json=options.json)
        return 0
    files = config_files(options.config)
    rows = [
        _ServerRow(each, state, each.problem or each.disabled_reason)
        for each, state in states_of(files, options.config)
    ]
    started, unreadable = _started()
    for row in rows:  # a second copy could take the port or the lock of the first
        row.state = next((state for record, state, _ in started if row.is_started_as(record)), row.state)
    if ping:
        usable = [row for row in rows if row.state == "configured"]
        status([(f"Pinging {counted(len(usable), 'server')}...", "dim")])
        asyncio.run(_ping_all(usable, options._replace(timeout=options.timeout or PING_TIMEOUT)))
        status()
    unreadable += [{"file": str(file.path), "problem": str(file.error)} for file in files if file.error]
    if options.json:
        about = [record.summary() | {"state": state, "problem": why} for record, state, why in started]
        for facts in about:  # the id of one that has ended may be another program's by now
            facts["pid"] = None if facts["state"] == "gone" else facts["pid"]
        show_json({"servers": [row.to_dict() for row in rows], "started": about, "unreadable": unreadable})
    else:
        _show_started(started)
        if started and rows:
            show()
        _show(rows)
        for each in unreadable:
            eprint([("mcpdial warning: ", "yellow"), (each["problem"], "")])
        if any(row.state == "unapproved" for row in rows):
            eprint("\nA project's servers run only once you approve them: mcpdial trust")
        if not (rows or started):
            eprint("No servers are configured. SERVER can also be a URL, 'stdio:COMMAND LINE' or demo.")
            eprint("To give one a name: mcpdial add NAME SERVER")
    return next((row.exit_status for row in rows if row.exit_status), 0)


def _started() -> tuple[list[_Started], list[dict[str, str]]]:
    """And the records that cannot be read."""
    started, unreadable = [], []
    for files in Files.all():
        try:
            if record := files.load():
                started.append((record, *control.state_of(files, record)))
        except ConfigError as error:
            unreadable.append({"file": str(files.record), "problem": str(error)})
    return sorted(started, key=lambda each: each[0].name), unreadable


def _show_started(started: list[_Started]) -> None:
    if started:
        paragraph([("In the background", "bold")])
        cells: list[list[Styled]] = [
            [[(record.name, "cyan")], [(state, _COLOURS.get(state, "dim"))], why or record.target]
            for record, state, why in started
        ]
        table(cells, indent=2)


def _show_log(name: str, *, is_json: bool) -> None:
    if (files := Files.of(name)).load() is None:
        raise ConfigError("No started server has that name. Only one from `mcpdial start` has a log.")
    lines = files.read_log().splitlines()
    show_either({"name": name, "lines": lines}, "\n".join(lines), is_json=is_json)


async def _ping_all(rows: list[_ServerRow], options: Options) -> None:
    turns = asyncio.Semaphore(PINGS_AT_ONCE)

    async def ping(row: _ServerRow) -> None:
        async with turns:
            try:
                setup = adjusted(row.entry.resolve(), options)
                async with AsyncClient(setup.target, **setup.options) as client:
                    row.latency_ms = round(await _round_trip(client) * 1000, 1)
                    row.state, row.version = "ok", client.protocol_version
                    row.era = "stateless" if is_stateless(row.version) else "legacy"
            except McpError as error:
                row.state, row.problem, row.exit_status = "failed", message_of(error), exit_status(error)

    await asyncio.gather(*map(ping, rows))


async def _round_trip(client: AsyncClient) -> float:
    start = perf_counter()
    with suppress(ServerError):  # a refusal is an answer too
        await (client.discover(fresh=True) if is_stateless(client.protocol_version) else client.ping())
    return perf_counter() - start


def _show(rows: list[_ServerRow]) -> None:
    for number, (path, group) in enumerate(groupby(rows, lambda row: row.entry.path)):
        if number:
            show()
        paragraph([(short_path(path), "bold")])
        cells = list(map(_cells, group))
        table(list(zip(*filter(any, zip(*cells, strict=True)), strict=True)), indent=2)  # without empty columns
    for row in rows:
        if row.problem and row.entry.display:  # otherwise it is in the table
            show()
            paragraph([(f"{row.entry.name}: ", _COLOURS.get(row.state, "dim")), (row.problem, "")])


def _cells(row: _ServerRow) -> list[Styled]:
    return [
        [(row.entry.name, "cyan")],
        "" if row.state == "configured" else [(row.state, _COLOURS.get(row.state, "dim"))],
        row.era,
        f"{row.latency_ms} ms" if row.version else "",
        row.entry.display or [(row.problem or "", "dim")],
    ]
