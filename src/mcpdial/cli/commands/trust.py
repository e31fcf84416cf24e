import os
from pathlib import Path

import click

from ... import Approvals, ConfigError, find_configs, read_config
from ..configs import short_path, show_servers, user_agrees
from ..options import Options, with_options
from ..output import can_ask, show, show_json


@with_options("json")
@click.argument("file", required=False, type=click.Path(dir_okay=False))
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, on a terminal.")
@click.option("--revoke", is_flag=True, help="Withdraw the approval.")
def command(options: Options, file: str | None, yes: bool, revoke: bool) -> int:
    """Approve a project's configuration file, so that its servers can run.

    Read the file first: its commands run as you, and its variables can change what they do. With no FILE, it takes
    each file of the project that you are in. An approval lapses when the file changes.

    \b
    Examples:
      mcpdial trust
      mcpdial trust .vscode/mcp.json --revoke
    """
    approvals = Approvals()
    found = {str(each.path): each for each in find_configs() if each.needs_approval}
    paths = list(found)
    if file is not None:
        # An approval is for the path that the file is found under, which a link may spell differently.
        folder, name = os.path.split(file)
        paths = [os.path.join(os.path.realpath(folder), name)]
    elif not found:
        raise ConfigError("This project has no configuration file with servers, such as .mcp.json.")
    outcomes = {path: "revoked" if approvals.revoke(path) else "not approved" for path in paths if revoke}
    configs = [] if revoke else [found.get(path) or read_config(path) for path in paths]
    if error := next((config.error for config in configs if config.error), None):
        raise error
    for config in configs:
        is_new = approvals.state(config) != "approved"
        if is_new and (not options.json or (can_ask() and not yes)):
            show_servers(config)
        if is_agreed := not is_new or yes or not can_ask() or user_agrees():
            approvals.approve(config)
        outcomes[str(config.path)] = "approved" if is_agreed else "not approved"
    if options.json:
        show_json({"files": [{"file": path, "state": state} for path, state in outcomes.items()]})
    else:
        for path, state in outcomes.items():
            show(f"{short_path(Path(path))}: {state}")
    return 2 if not revoke and "not approved" in outcomes.values() else 0
