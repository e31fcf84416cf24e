"""From the SERVER argument and the shared options to a connected client."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, cast

import mcpdial

from .. import CapabilityError, Client, ClientOptions, ConfigError, Http, Stdio, Tool
from .failures import unknown
from .forms import ask_for_input, elicit
from .observing import Tracer
from .options import TLS, Options
from .output import can_ask, status

NO_TOOLS_DECLARED = (
    "The server does not declare the tools capability, so it was not asked for any. "
    "To call one that it has all the same, use `mcpdial call --no-validate`."
)


@dataclass
class SelectedServer:
    """The server that a command works on, with the options of its client."""

    target: Stdio | Http
    options: ClientOptions = field(default_factory=lambda: ClientOptions())
    allows: Callable[[str], bool] = lambda _: True
    """Whether the configuration file lets a tool be used."""

    @contextmanager
    def connect(self) -> Iterator[Client]:
        options = self.options.copy()
        if can_ask():
            options.update({"on_elicitation": elicit, "url_elicitation": True})
        status([("Connecting...", "dim")])
        with Client(self.target, **options) as client:
            status()
            yield client

    def tools(self, client: Client) -> list[Tool]:
        return [tool for tool in client.list_tools() if self.allows(tool.name)]

    def check_allowed(self, name: str) -> None:
        if not self.allows(name):
            raise ConfigError(f"The tool {name!r} is switched off in the server's configuration file.")

    def tool(self, client: Client, name: str) -> Tool:
        self.check_allowed(name)
        if client.server_capabilities.tools is None:
            raise CapabilityError(NO_TOOLS_DECLARED)
        tools = {tool.name: tool for tool in self.tools(client)}
        if name not in tools:
            raise ConfigError(unknown("tool", name, tools))
        return tools[name]


def is_name(text: str) -> bool:
    return not text.strip().lower().startswith(("stdio:", "http://", "https://"))


def find_server(text: str, options: Options, *, may_ask: bool = True, with_login: bool = True) -> SelectedServer:
    server = _named(text, options.config, may_ask) if is_name(text) else SelectedServer(_parse_target(text.strip()))
    is_http = isinstance(server.target, Http)
    for name in ("env",) if is_http else ("header", *TLS):
        if getattr(options, name):
            raise ConfigError(f"--{name} is for {'a stdio' if is_http else 'an HTTP'} server, and this is not one.")
    return adjusted(server, options, with_login=with_login)


def _named(name: str, config: str | None, may_ask: bool) -> SelectedServer:
    if name == "demo" and not (config and name in mcpdial.read_config(config).entries):
        return SelectedServer(Stdio(sys.executable, "-P", "-m", "mcpdial", "serve-demo"))
    from .configs import find_entry

    may_ask = may_ask and can_ask()
    return configured(find_entry(name, config, may_ask=may_ask).resolve(ask_for_input if may_ask else None))


def configured(setup: "mcpdial.ServerSetup") -> SelectedServer:
    return SelectedServer(cast(Stdio | Http, setup.target), setup.options, setup.allows)


def adjusted(server: SelectedServer, options: Options, *, with_login: bool = True) -> SelectedServer:
    """With the options on top of what the configuration file says."""
    # A copy, unlike a new target, still knows which of its parts came from secret variables.
    target = copy(server.target)
    if isinstance(target, Stdio):
        target.env = Stdio(target.command, env=target.env | dict(map(_variable, options.env))).env
    else:
        _adjust_http(target, options)
        if with_login:
            from .logins import has_own_credentials, load_options, make_oauth

            target.auth = None if has_own_credentials(target) else make_oauth(load_options(target), interactive=False)
    given: dict[str, Any] = {
        "protocol_version": options.protocol_version,
        "timeout": options.timeout,
        "connect_timeout": options.connect_timeout or options.timeout,
        "max_time": options.max_time,
        "max_message_size": options.max_message_size and options.max_message_size << 20,
        "log_level": options.log_level,
        "on_message": Tracer(is_json=options.json) if options.trace else None,
    }
    chosen = {**server.options, **{name: value for name, value in given.items() if value is not None}}
    return SelectedServer(target, cast(ClientOptions, chosen), server.allows)


def _parse_target(text: str) -> Stdio | Http:
    scheme, _, line = text.partition(":")
    if scheme.lower() != "stdio":
        return Http(text)
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise ConfigError(f"Cannot read the command line after 'stdio:': {error}.") from None
    if not words:
        raise ConfigError("A command line must follow 'stdio:', all in quotes, as in 'stdio:python server.py'.")
    return Stdio(*words)


def _adjust_http(target: Http, options: Options) -> None:
    if options.key and not options.cert:
        raise ConfigError("--key needs --cert.")
    if options.insecure and options.cacert:
        raise ConfigError("Give --cacert or --insecure, not both.")
    if not all(":" in header for header in options.header):
        raise ConfigError("--header takes 'NAME: VALUE', with a colon.")
    pairs = (header.split(":", 1) for header in options.header)
    added = Http(target.url, {name.strip(): value for name, value in pairs}).headers
    replaced = {name.lower() for name in added}
    target.headers = {name: value for name, value in target.headers.items() if name.lower() not in replaced} | added
    target.verify = options.cacert or not options.insecure
    target.cert = (options.cert, options.key) if options.cert and options.key else options.cert


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not equals and name not in os.environ:
        raise ConfigError(f"--env names the variable {name!r}, which is not set. Set it, or give NAME=VALUE.")
    return name, value if equals else os.environ[name]
