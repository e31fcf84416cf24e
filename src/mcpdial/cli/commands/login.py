import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from ... import ConfigError
from ...auth import OAuth, login, logout
from ..completing import server_argument
from ..failures import message_of
from ..forms import ask_for_secret
from ..logins import KEY_FILES, has_own_credentials, load_options, make_oauth, over_http, save_options, without_key
from ..options import OUTPUT, TLS, Options, with_options
from ..output import can_ask, show_either
from ..server import find_server


@with_options("config", "header", *TLS, "timeout", *OUTPUT)
@server_argument
@click.option("--scope", "scopes", metavar="SCOPE", multiple=True, help="Ask for these scopes. Repeatable.")
@click.option("--client-id", metavar="ID", help="A client that you have registered.")
@click.option(
    "--client-secret", metavar="SECRET", help="Its secret, which needs --issuer. - reads it from stdin, or asks."
)
@click.option(
    "--auth-method",
    metavar="METHOD",
    type=click.Choice(["client_secret_basic", "client_secret_post"]),
    help="How to send the secret: client_secret_basic or client_secret_post.",
)
@click.option("--private-key", metavar="FILE", type=click.Path(), help="PEM or a JWK, in place of a secret.")
@click.option("--key-certificate", metavar="FILE", type=click.Path(), help="The key's certificate, as Entra needs.")
@click.option("--key-id", metavar="ID", help="The key's id at the provider.")
@click.option("--key-audience", metavar="URL", help="The aud of what the key signs, in place of the issuer.")
@click.option("--algorithm", metavar="NAME", help="What the key signs with, such as PS256.")
@click.option("--client-metadata-url", metavar="URL", help="Your client ID metadata document.")
@click.option("--redirect-uri", metavar="URL", help="The client's fixed address on loopback.")
@click.option("--issuer", metavar="URL", help="The only provider to use.")
@click.option("--param", "params", metavar="NAME=VALUE", multiple=True, help="A further parameter, such as audience.")
@click.option("--resource", metavar="URL", help="The server's own URL, if you reach it by another.")
@click.option("--trusted-host", "trusted_hosts", metavar="HOST", multiple=True, help="Allow a provider's private host.")
@click.option("--no-resource", is_flag=True, help="Leave out the resource parameter.")
@click.option("--ignore-issuer-slash", is_flag=True, help="Take an issuer with or without its last slash.")
@click.option("--assume-pkce", is_flag=True, help="Go on if the provider does not mention PKCE.")
@click.option("--offline-access/--no-offline-access", default=None, help="Whether to add that scope if it is listed.")
@click.option("--dpop/--no-dpop", default=None, help="Insist on tokens that are bound to a key, or never ask for them.")
def command(options: Options, server: str, **given: Any) -> None:
    """Log in to a server with OAuth, in your browser.

    Later commands use and refresh the login, with no option. Another login keeps the options of this one, unless it
    names a client. It waits 300 s for you, or --timeout.

    \b
    Examples:
      mcpdial login https://example.com/mcp
      mcpdial login crm --client-id abc --redirect-uri http://localhost:8765/cb
    """
    # --timeout is for the person.
    found = find_server(server, options._replace(timeout=None), with_login=False, may_be_started=False)
    target = over_http(found.target)
    if has_own_credentials(target):
        raise ConfigError(f"{target} has credentials in a header or its URL, which would be used in place of a login.")
    before, changes = load_options(target), _settings(given)
    settings = changes if changes.keys() & {"client_id", "client_metadata_url"} else before | changes
    patience: dict[str, Any] = {"login_timeout": options.timeout} if options.timeout else {}
    target.auth = _checked(settings | patience)
    with _stdout_on_stderr():
        login(target, **found.options)
    save_options(target, settings)
    if before.get("client_id") != settings.get("client_id"):  # or the other client's tokens would stay for good
        target.auth = make_oauth(without_key(before))
        logout(target, revoke=False)  # a provider may end the new tokens with the old
    show_either({"server": str(target), "loggedIn": True}, f"Logged in to {target}.", is_json=options.json)


def _checked(settings: dict[str, Any]) -> OAuth:
    try:
        return make_oauth(settings)
    except ConfigError as error:
        text = message_of(error)
        flags = {each.name: each.opts[0] for each in command.params if each.name in OAuth.__dataclass_fields__}
        # Whole words only, since the text may hold a file's name.
        raise ConfigError(re.sub(r"(?<!\S)\w+(?=[.,]?( |$))", lambda word: flags.get(word[0], word[0]), text)) from None


@contextmanager
def _stdout_on_stderr() -> Iterator[None]:
    """A browser inherits stdout, where it would chatter, and keep a pipe open for as long as it runs."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `OAuth`."""
    if not all("=" in each for each in given["params"]):
        raise ConfigError("--param takes NAME=VALUE.")
    given["params"] = dict(each.split("=", 1) for each in given["params"])
    if given["client_secret"] == "-":
        given["client_secret"] = (ask_for_secret("Client secret") if can_ask() else sys.stdin.readline()).strip()
        if not given["client_secret"]:
            raise ConfigError("--client-secret - got no secret.")
    departures = {"send_resource": False} if given.pop("no_resource") else {}
    switches = {name: given[name] for name in ("offline_access", "dpop") if given[name] is not None}
    files = {name: os.path.abspath(os.path.expanduser(given[name])) for name in KEY_FILES if given[name]}
    return {name: value for name, value in given.items() if value} | departures | switches | files
