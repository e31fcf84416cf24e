from ...auth import OAuth, logout
from ..logins import over_http, recall, remember
from ..options import Options, server_argument, with_options
from ..output import show, show_json
from ..server import find_server


@with_options("config", "json")
@server_argument
def command(options: Options, server: str) -> None:
    """Forget the login to a server. This does not revoke it at the provider.

    \b
    Example:
      mcpdial logout https://example.com/mcp
    """
    target = over_http(find_server(server, options, with_login=False).target)
    target.auth = OAuth(**recall(target))
    had_login = logout(target)
    remember(target, {})
    if options.json:
        show_json({"server": str(target), "hadLogin": had_login})
    else:
        show(f"Logged out of {target}." if had_login else f"There was no login to {target}.")
