import click

from ..._wire.methods import CALL_TOOL
from ..arguments import GivenArguments
from ..completing import argument_options, server_argument
from ..options import ALL, ANSWERS, Options, with_options
from ..output import show_json, status
from ..schemas import Schema
from ..server import call_options, find_server


@with_options(*ALL, *ANSWERS)
@server_argument
@click.argument("method")
@argument_options
def command(
    options: Options, server: str, method: str, pairs: tuple[str, ...], files: tuple[str, ...], whole: str | None
) -> None:
    """Send any request, and print its result as JSON.

    The arguments are its params: NAME=VALUE is text, and NAME:=JSON anything else. A method that starts with
    notifications/ is sent as a notification, and its result is null.

    \b
    Examples:
      mcpdial request demo resources/templates/list
      mcpdial request demo tools/call name=add 'arguments:={"a": 2, "b": 3}'
    """
    params = GivenArguments(pairs, files, whole).fit(method, Schema({}), validate=False)
    found = find_server(server, options)
    if method == CALL_TOOL.name:
        found.check_allowed(str(params.get("name")))
    with found.connect() as client:
        if method.startswith("notifications/"):
            client.notify(method, params or None, timeout=options.timeout)
            result = None
        else:
            result = client.request(method, params or None, **call_options(options))
        status()
        show_json(result)
