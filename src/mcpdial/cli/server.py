"""From the SERVER argument and the shared options to a connected client."""

import os
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import Any, cast

import click

import mcpdial

from .. import (
    CallOptions,
    CapabilityError,
    Client,
    ClientOptions,
    ConfigError,
    ElicitParams,
    ElicitResult,
    Http,
    ResourceTemplate,
    ServerError,
    Stdio,
    Task,
    Tool,
)
from .._wire.names import METHOD_NOT_FOUND
from ..transports.targets import checked_headers
from .answers import Answers
from .failures import unknown
from .forms import ask_for_input
from .observing import show_progress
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
    answers: Answers | None = None
    """Without these, the client does not declare that it takes questions."""
    client: Client | None = None
    """The connection, if it outlasts the command."""
    tasks: dict[str, Task] = field(default_factory=dict)
    """Those that were started on it. Each knows its tool, by which its result is checked."""
    is_started: bool = False
    """The target is the process of `mcpdial start`."""
    _standing_answers: tuple[str, ...] = ()

    @contextmanager
    def connect(self) -> Iterator[Client]:
        with ExitStack() as stack:
            yield self.client or stack.enter_context(self._open())
        if self.answers and self.answers.given != self._standing_answers:
            self.answers.warn_of_unused()

    @contextmanager
    def hold(self) -> Iterator["SelectedServer"]:
        """For several commands. They fail once the server has lost its state, rather than start afresh."""
        self.options.update({"restart": False, "renew_session": False})
        self.answers = self.answers or Answers((), is_json=False)  # any of the commands may bring some
        self._standing_answers = self.answers.given  # which most commands will have no use for
        with self._open() as self.client:
            yield self

    @contextmanager
    def _open(self) -> Iterator[Client]:
        options = self.options.copy()
        if self.answers:
            options.update({"on_elicitation": self._answer, "url_elicitation": True})
        status([("Connecting...", "dim")])
        with Client(self.target, **options) as client:
            status()
            yield client

    def _answer(self, params: ElicitParams) -> ElicitResult:
        assert self.answers is not None
        return self.answers.answer(params)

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


def list_templates(client: Client) -> list[ResourceTemplate]:
    try:
        return client.list_resource_templates()
    except ServerError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


def is_name(text: str) -> bool:
    return not text.strip().lower().startswith(("stdio:", "http://", "https://"))


def find_server(
    text: str, options: Options, *, may_ask: bool = True, with_login: bool = True, may_be_started: bool = True
) -> SelectedServer:
    """The one path from a SERVER argument to a connection, which `connect()` then gives."""
    answers = Answers(options.answer, is_json=options.json)
    if (ctx := click.get_current_context(silent=True)) and (held := ctx.find_object(SelectedServer)):
        held.answers = answers
        return held
    server = None
    if may_be_started and is_name(text):
        from .started import find_started

        if started := find_started(text, options):
            server = SelectedServer(started[0], _with_limits(started[1], options), is_started=True)
    if server is None:
        server = _named(text, options.config, may_ask) if is_name(text) else SelectedServer(parse_target(text))
        check_options(options, is_http=isinstance(server.target, Http))
        server = adjusted(server, options, with_login=with_login)
    server.answers = answers if options.answer or can_ask() else None
    return server


def call_options(options: Options) -> CallOptions:
    """The limits go with each call too, since in the shell the client is older than the command."""
    return {"timeout": options.timeout, "max_time": options.max_time, "on_progress": show_progress}


def check_options(options: Options, *, is_http: bool) -> None:
    for name in ("env",) if is_http else ("header", *TLS):
        if getattr(options, name):
            raise ConfigError(f"--{name} is for {'a stdio' if is_http else 'an HTTP'} server, and this is not one.")


def is_demo(name: str, config: str | None) -> bool:
    return name == "demo" and not (config and name in mcpdial.read_config(config).entries)


def demo_target() -> Stdio:
    return Stdio(sys.executable, "-P", "-m", "mcpdial", "serve-demo")


def _named(name: str, config: str | None, may_ask: bool) -> SelectedServer:
    if is_demo(name, config):
        return SelectedServer(demo_target())
    from .configs import find_entry

    may_ask = may_ask and can_ask()
    return configured(find_entry(name, config, may_ask=may_ask).resolve(ask_for_input if may_ask else None))


def configured(setup: "mcpdial.ServerSetup") -> SelectedServer:
    return SelectedServer(cast(Stdio | Http, setup.target), setup.options, setup.allows)


def adjusted(
    server: SelectedServer, options: Options, *, with_login: bool = True, is_login_optional: bool = False
) -> SelectedServer:
    """With the options on top of what the configuration file says. An optional login counts only if it is stored."""
    # A copy, unlike a new target, still knows which of its parts came from secret variables.
    target = copy(server.target)
    if isinstance(target, Stdio):
        target.env = Stdio(target.command, env=target.env | dict(map(_variable, options.env))).env
    else:
        _adjust_http(target, options)
        if with_login:
            from .logins import has_login, has_own_credentials, load_options, make_oauth

            target.auth = None if has_own_credentials(target) else make_oauth(load_options(target), interactive=False)
            if is_login_optional and target.auth and not has_login(target):
                target.auth = None
    return SelectedServer(target, _with_limits(server.options, options), server.allows)


def _with_limits(own: ClientOptions, options: Options) -> ClientOptions:
    given: dict[str, Any] = {
        "protocol_version": options.protocol_version,
        "timeout": options.timeout,
        "connect_timeout": options.connect_timeout or options.timeout,
        "max_time": options.max_time,
        "max_message_size": options.max_message_size and options.max_message_size << 20,
        "log_level": options.log_level,
        "roots": list(map(_root, options.root)) or None,
    }
    return cast(ClientOptions, {**own, **{name: value for name, value in given.items() if value is not None}})


def _root(text: str) -> str:
    if not ("://" in text or os.path.exists(os.path.expanduser(text))):
        raise ConfigError(f"--root names {text!r}, which does not exist.")
    return text


def parse_target(text: str) -> Stdio | Http:
    scheme, _, line = text.strip().partition(":")
    if scheme.lower() != "stdio":
        return Http(text)
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise ConfigError(f"Cannot read the command line after 'stdio:': {error}.") from None
    if not words:
        raise ConfigError("A command line must follow 'stdio:', all in quotes, as in 'stdio:python server.py'.")
    return Stdio(*words)


def parse_headers(given: tuple[str, ...]) -> dict[str, str]:
    if not all(":" in header for header in given):
        raise ConfigError("--header takes 'NAME: VALUE', with a colon.")
    return checked_headers({name.strip(): value for name, value in (header.split(":", 1) for header in given)})


def _adjust_http(target: Http, options: Options) -> None:
    if options.key and not options.cert:
        raise ConfigError("--key needs --cert.")
    if options.insecure and options.cacert:
        raise ConfigError("Give --cacert or --insecure, not both.")
    added = parse_headers(options.header)
    replaced = {name.lower() for name in added}
    target.headers = {name: value for name, value in target.headers.items() if name.lower() not in replaced} | added
    target.verify = options.cacert or not options.insecure
    target.cert = (options.cert, options.key) if options.cert and options.key else options.cert


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not equals and name not in os.environ:
        raise ConfigError(f"--env names the variable {name!r}, which is not set. Set it, or give NAME=VALUE.")
    return name, value if equals else os.environ[name]
