import os
import sys
from typing import Any

import click

from ...gateway import Gateway
from ...server import Limits
from ..callers import verifier
from ..options import SECONDS, TLS, Options, with_options
from ..output import eprint, is_terminal
from ..upstreams import upstreams_of

_LIMITS = ("timeout", "connect_timeout", "max_time", "max_message_size")
_CALLERS = ("no_auth", "token_file", "keys", "issuer", "audience", "scope", "jwks_url", "introspect_as")
_OF_HTTP = (*_CALLERS, "host", "url", "store", "origin", "rate_limit", "shared", "forward_header")
_FILE = click.Path(dir_okay=False)


@with_options("config", "header", "env", "protocol_version", *TLS, *_LIMITS, "log_level")
@click.argument("servers", metavar="[[NAME=]SERVER]...", nargs=-1)
@click.option("--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve over HTTP, not stdio.")
@click.option("--log", type=_FILE, metavar="FILE", help="Write the messages of both sides here.")
@click.option("--allow", metavar="PATTERN", multiple=True, help="Offer only these tools. Repeatable.")
@click.option("--deny", metavar="PATTERN", multiple=True, help="Never offer these tools. Repeatable.")
@click.option("--read-only", is_flag=True, help="Offer only tools that say they change nothing.")
@click.option("--search", is_flag=True, help="Offer four tools that find and call the others.")
@click.option("--lazy", is_flag=True, help="Start a server only when it is called.")
@click.option("--stop-idle", type=SECONDS, metavar="SECONDS", help="As --lazy, and stop one that is unused so long.")
@click.option("--host", metavar="ADDRESS", help="Listen here, not on 127.0.0.1.")
@click.option("--token-file", type=_FILE, metavar="FILE", help="Keep the callers' token here.")
@click.option("--no-auth", is_flag=True, help="Ask for no token. Only on loopback.")
@click.option("--keys", type=_FILE, metavar="FILE", help="Serve the users in this file of USER=KEY lines.")
@click.option("--issuer", metavar="URL", help="Serve the users of this OAuth provider. Needs --url.")
@click.option("--audience", metavar="NAME", multiple=True, help="Whom its tokens must be for, if not --url.")
@click.option("--scope", metavar="SCOPE", multiple=True, help="A scope that its tokens must have.")
@click.option("--jwks-url", metavar="URL", help="Its keys, if its metadata does not say.")
@click.option("--introspect-as", metavar="CLIENT_ID", help="Ask it about each token, with $MCPDIAL_CLIENT_SECRET.")
@click.option("--url", metavar="URL", help="The gateway's public address.")
@click.option("--origin", metavar="URL", multiple=True, help="Let this web page call it. Repeatable.")
@click.option("--store", metavar="URL", help="A redis:// URL, for replicas. Or set $MCPDIAL_STORE.")
@click.option("--rate-limit", metavar="RATE", help="For each user, such as 600/minute.")
@click.option("--shared", metavar="NAME", multiple=True, help="All users share this server. Repeatable.")
@click.option("--forward-header", metavar="NAME", multiple=True, help="Pass on this header of a caller's.")
def command(options: Options, servers: tuple[str, ...], port: int | None, **given: Any) -> None:
    """Serve one server, several, or all of a --config file as one, over stdio or HTTP.

    One server keeps its names. The tools of several are called NAME__TOOL. Over HTTP, callers need a token.

    \b
    Examples:
      mcpdial gateway https://example.com/mcp
      mcpdial gateway 'stdio:python server.py' --http 8000
      mcpdial gateway --config mcp.json --read-only
    """
    if not servers and options.config is None:
        raise click.UsageError("Name a SERVER, or give --config FILE for all of those in it.")
    if port is None and (name := next(filter(given.get, _OF_HTTP), None)):
        raise click.UsageError(f"--{name.replace('_', '-')} needs --http PORT.")
    if given["issuer"] and not given["url"]:
        raise click.UsageError("--issuer needs --url, the gateway's public address.")
    auth = verifier(**{name: given[name] for name in _CALLERS})
    settings = {
        name: given[name] for name in ("token_file", "read_only", "search", "url", "rate_limit", "shared", "log")
    }
    settings |= {"auth": auth, "origins": given["origin"], "forward_headers": given["forward_header"]}
    settings |= {"allow": given["allow"] or None, "deny": given["deny"]}
    settings |= {"lazy": True} if given["lazy"] else {}
    settings |= {"lazy": True, "stop_idle": given["stop_idle"]} if given["stop_idle"] else {}
    if options.max_message_size:
        settings["limits"] = Limits(message_size=options.max_message_size << 20)
    if port is not None:
        settings["store"] = given["store"] or os.environ.get("MCPDIAL_STORE") or None
        settings["secret"] = os.environ.get("MCPDIAL_SECRET") or None
    # A team's call must not open a browser on the gateway's machine.
    gateway = Gateway(upstreams_of(servers, options, may_log_in=not auth), **settings)
    if port is None and is_terminal(sys.stdin):
        eprint("The gateway waits for a host's messages on stdin. To serve over HTTP, add --http PORT.")
    gateway.run(port=port, host=given["host"] or "127.0.0.1")
