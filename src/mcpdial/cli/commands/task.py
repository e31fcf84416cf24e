from functools import partial

import click

from ... import CapabilityError
from ..._wire.names import TASKS_EXTENSION
from ..calls import finish_call
from ..completing import server_argument
from ..options import ALL, ANSWERS, Options, output_option, with_options
from ..output import show_either, status
from ..server import call_options, find_server


@with_options(*ALL, *ANSWERS)
@server_argument
@click.argument("task", metavar="ID")
@click.argument(
    "action", type=click.Choice(["status", "result", "cancel"]), default="status", metavar="[status|result|cancel]"
)
@output_option
def command(options: Options, server: str, task: str, action: str, output: str | None) -> None:
    """Show, collect or cancel a task from `call --detach`. The default is status.

    `result` waits for the task, and prints what `call` would have. Giving up the wait leaves the task running.

    \b
    Examples:
      id=$(mcpdial call https://example.com/mcp export year=2030 --detach)
      mcpdial task https://example.com/mcp "$id"
      mcpdial task https://example.com/mcp "$id" result -o export.zip
    """
    found, limits = find_server(server, options), call_options(options)
    with found.connect() as client:
        declared = client.server_capabilities
        if declared.tasks is None and TASKS_EXTENSION not in declared.extensions:
            raise CapabilityError("The server does not declare tasks, so it has none to show, collect or cancel.")
        if action == "result":
            status([("Waiting for the task...", "dim")])
            waiting = partial(client.task_result, found.tasks.get(task, task), **limits)
            finish_call("The task", waiting, output, is_json=options.json)
        elif action == "cancel":
            client.cancel_task(task, **limits)
            show_either({"taskId": task, "cancelRequested": True}, "Asked the server to stop it.", is_json=options.json)
        else:
            now = client.get_task(task, **limits)
            text = f"{now.status}: {now.status_message}" if now.status_message else now.status
            show_either(now.to_dict(), text, is_json=options.json)
