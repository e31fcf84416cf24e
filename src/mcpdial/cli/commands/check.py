from itertools import groupby
from typing import Any

import click

from ..._checker import NAMES, Finding, Report, check
from ..._wire.versions import is_stateless
from ..completing import server_argument
from ..layout import heading, paragraph, table
from ..options import OUTPUT, TLS, Options, with_options
from ..output import counted, show, show_json, status
from ..server import find_server

_COLOURS = {
    "error": "red",
    "failed": "red",
    "warning": "yellow",
    "ignored": "yellow",
    "passed": "green",
    "skipped": "dim",
}


@with_options("config", "header", "env", "protocol_version", *TLS, "timeout", "connect_timeout", *OUTPUT)
@server_argument
@click.option(
    "--ignore",
    metavar="RULE",
    multiple=True,
    shell_complete=lambda _ctx, _option, start: [name for name in NAMES if name.startswith(start)],
    help="Leave out this rule's findings. Repeatable, or with commas.",
)
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@click.option("-v", "--verbose", is_flag=True, help="Also list each rule, and why any was skipped.")
def command(options: Options, server: str, ignore: tuple[str, ...], strict: bool, verbose: bool) -> int:
    """Find what a strict client will trip on in a server.

    It never calls a tool, and waits 10 s for each answer. It exits with 1 if the server breaks a MUST of the
    specification. A broken SHOULD is a warning, and so is a tool that models or hosts have trouble with.

    \b
    Examples:
      mcpdial check 'stdio:python server.py'
      mcpdial check 'stdio:node server.js' --strict --ignore invalid-request
      mcpdial check http://127.0.0.1:8000/mcp --json > report.json
    """
    found = find_server(server, options, may_be_started=False)
    given: dict[str, Any] = {"timeout": options.timeout, "protocol_version": options.protocol_version}
    given |= {"connect_timeout": found.options.get("connect_timeout")}
    given |= {"strict": strict, "ignore": [name for each in ignore for name in each.replace(",", " ").split()]}
    status([("Checking...", "dim")])
    report = check(found.target, **{name: value for name, value in given.items() if value})
    status()
    if options.json:
        show_json(report.to_dict())
    else:
        _show(report, verbose)
    return 0 if report.ok else 1


def _show(report: Report, is_verbose: bool) -> None:
    facts: dict[str, str] = {"Transport": report.transport}
    for label, stateless in (("Stateless", True), ("Legacy", False)):
        otherwise = "no" if stateless in map(is_stateless, report.refused) else "not tried"
        facts[label] = ", ".join(each for each in report.versions if is_stateless(each) == stateless) or otherwise
    facts["Checked"] = ", ".join(report.checked)
    if report.exits_when_stdin_closes is not None:
        facts["Exits"] = f"{'when' if report.exits_when_stdin_closes else 'not when'} stdin closes"
    table([[[(label, "bold")], text] for label, text in facts.items()])
    if is_verbose:
        _show_rules(report)
    for is_provoked, findings in groupby(report.findings, lambda each: each.provoked):
        heading("Only after a wrong request" if is_provoked else "In ordinary use")
        for finding in findings:
            _show_finding(finding)
    states = [each.status for each in report.rules]
    tally = f"{counted(len(report.errors), 'error')}, {counted(len(report.warnings), 'warning')}"
    colour = "red" if not report.ok else "yellow" if report.warnings else "green"
    rest = f"; {counted(states.count('passed'), 'check')} passed, {states.count('skipped')} skipped."
    if ignored := dict.fromkeys(each.rule for each in report.rules if each.status == "ignored"):
        rest += f" Ignored: {', '.join(ignored)}."
    if not (report.ok or report.errors):
        rest += " With --strict, a warning fails."
    show([("\n", ""), (tally, colour), (rest, "")])


def _show_rules(report: Report) -> None:
    if report.refused:
        heading("Versions that do not work")
        table(list(report.refused.items()), indent=2)
    for version in report.checked:
        heading(f"Rules for {version}")
        outcomes = [each for each in report.rules if each.version == version]
        table([[each.rule, [(each.status, _COLOURS[each.status])], each.reason or ""] for each in outcomes], indent=2)


def _show_finding(finding: Finding) -> None:
    severity = (finding.severity, _COLOURS[finding.severity])
    show([("\n", ""), severity, (f" {finding.rule} ", "bold"), (f"({finding.version})", "dim")])
    paragraph(finding.text, 2)
    # Not wrapped, so that they can be copied.
    for label, text in (("sent", finding.request), ("got", finding.message), ("spec", finding.spec)):
        if text:
            show([(f"  {label:6}", "dim"), (text, "")])
