"""The server that a command works on, and its connection."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import click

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
    ToolError,
)
from .._wire.methods import ELICIT
from .._wire.names import METHOD_NOT_FOUND
from .answers import Answers
from .failures import ANSWER_ADVICE, unknown
from .observing import show_progress
from .options import Options
from .output import can_ask, status
from .targets import adjusted_target, check_options, client_options, direct_target, is_name

NO_TOOLS_DECLARED = (
    "The server does not declare the tools capability, so it was not asked for any. "
    "To call one that it has all the same, use `mcpdial call --no-validate`."
)


class SelectedServer:
    """The server that a command works on, with the options of its client."""

    def __init__(
        self,
        target: Stdio | Http,
        options: ClientOptions,
        allows: Callable[[str], bool] = lambda _: True,
        *,
        is_started: bool = False,
    ) -> None:
        self.target, self.options = target, options
        self.allows = allows
        """Whether the configuration file lets a tool be used."""
        self.is_started = is_started
        """The target is the process of `mcpdial start`."""
        self.answers: Answers | None = None
        """Without these, the client does not declare that it takes questions."""
        self.client: Client | None = None
        """The connection, if it outlasts the command."""
        self.tasks: dict[str, Task] = {}
        """Those that were started on it. Each knows its tool, by which its result is checked."""
        self._standing_answers: tuple[str, ...] = ()

    @contextmanager
    def connect(self) -> Iterator[Client]:
        with ExitStack() as stack:
            try:
                yield self.client or stack.enter_context(self._open())
            except (ToolError, ServerError) as error:
                # A legacy server was told at its start that it may ask, and words the refusal in its own way.
                if self.is_started and not self.answers and ELICIT.name in str(error):
                    error.add_note(ANSWER_ADVICE)
                raise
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


def find_server(
    text: str, options: Options, *, may_ask: bool = True, with_login: bool = True, may_be_started: bool = True
) -> SelectedServer:
    """The one path from a SERVER argument to a connection, which `connect()` then gives."""
    answers = Answers(options.answer, is_json=options.json)
    if (ctx := click.get_current_context(silent=True)) and (held := ctx.find_object(SelectedServer)):
        held.answers = answers
        return held
    server = _started(text, options) if may_be_started and is_name(text) else None
    if server is None:
        server = _direct_or_named(text, options.config, may_ask)
        check_options(options, is_http=isinstance(server.target, Http))
        server.target = adjusted_target(server.target, options, with_login=with_login)
    server.options = client_options(server.options, options)
    server.answers = answers if options.answer or can_ask() else None
    return server


def _started(name: str, options: Options) -> SelectedServer | None:
    from .started import find_started

    found = find_started(name, options)
    return found and SelectedServer(*found, is_started=True)


def _direct_or_named(text: str, config: str | None, may_ask: bool) -> SelectedServer:
    if (target := direct_target(text, config)) is not None:
        return SelectedServer(target, {})
    from .configs import find_setup

    _, setup = find_setup(text, config, may_ask=may_ask and can_ask())
    return SelectedServer(cast(Stdio | Http, setup.target), setup.options, setup.allows)


def call_options(options: Options) -> CallOptions:
    """The limits go with each call too, since in the shell the client is older than the command."""
    return {"timeout": options.timeout, "max_time": options.max_time, "on_progress": show_progress}
