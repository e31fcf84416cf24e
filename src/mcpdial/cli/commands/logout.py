import click

from ... import ConfigError
from ..._logs import logger
from ...auth.commands import end_login
from ..completing import server_argument
from ..failures import message_of
from ..logins import load_options, make_oauth, over_http, save_options, without_key
from ..options import TLS, Options, with_options
from ..output import show, show_json
from ..server import find_server


@with_options("config", "header", *TLS, "json")
@server_argument
@click.option("--no-revoke", is_flag=True, help="Only forget the login, and send nothing.")
def command(options: Options, server: str, no_revoke: bool) -> None:
    """Forget the login to a server, and ask its provider to revoke the tokens.

    If the provider does not do that within 5 s, the login is forgotten all the same, with a warning.

    \b
    Example:
      mcpdial logout https://example.com/mcp
    """
    target = over_http(find_server(server, options, with_login=False, may_be_started=False).target)
    settings = load_options(target)
    try:
        target.auth = make_oauth(settings)
    except ConfigError:
        target.auth = make_oauth(without_key(settings))
    had_login, problems = end_login(target, revoke=not no_revoke)
    save_options(target, {})
    for problem in problems:
        logger.warning("%s", message_of(problem))
    if options.json:
        is_revoked = had_login and not (no_revoke or problems)
        show_json({"server": str(target), "hadLogin": had_login, "revoked": is_revoked})
    else:
        show(f"Logged out of {target}." if had_login else f"There was no login to {target}.")
