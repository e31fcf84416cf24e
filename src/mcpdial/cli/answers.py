"""Answers a server's questions from --answer, and leaves the rest to the person at the terminal."""

from collections.abc import Sequence

import click

from .. import ConfigError, ElicitParams, ElicitResult
from .._logs import logger
from .arguments import GivenArguments
from .forms import elicit
from .output import as_json, can_ask, eprint, one_line, painted
from .schemas import Schema, signature

ACTIONS = ("accept", "decline", "cancel")


class Answers:
    """A form is accepted only if one of its fields is answered, so that no answer agrees to another question."""

    def __init__(self, given: Sequence[str], *, is_json: bool) -> None:
        actions = {each for each in given if each in ACTIONS}
        pairs = [each for each in given if each not in ACTIONS]
        if len(actions) > 1 or not all("=" in each for each in pairs):
            raise click.UsageError("--answer takes NAME=VALUE, NAME:=JSON, or one of accept, decline and cancel.")
        self.given = tuple(given)
        self._action = next(iter(actions), None)
        self._fields = GivenArguments(pairs)
        self._unused = dict.fromkeys(self._fields.names)
        self._is_json = is_json

    def answer(self, params: ElicitParams) -> ElicitResult:
        form = Schema(params.requested_schema if params.mode == "form" else {})
        own = self._fields.only(form.properties)
        action = "accept" if own.names else self._action
        if action is None and can_ask():
            return elicit(params)
        self._show(params, form, action)
        for name in own.names:
            self._unused.pop(name, None)
        if action is None:
            ways = "--answer NAME=VALUE" if form.properties else "--answer accept"
            raise _unanswered(params, f"Give {ways}, or --answer decline.")
        try:
            content = own.fit("form", form) if action == "accept" and params.mode == "form" else None
        except ConfigError as error:
            raise _unanswered(params, f"--answer does not fit the form: {error}") from None
        return ElicitResult.from_dict({"action": action} | ({} if content is None else {"content": content}))

    def _show(self, params: ElicitParams, form: Schema, action: str | None) -> None:
        if self._is_json:
            asked = {"url": params.url} if params.mode == "url" else {"requestedSchema": params.requested_schema}
            eprint(as_json({"asked": {"message": params.message, **asked, "action": action}}))
            return
        eprint([(f"{one_line(params.server.name, 60)} asks: ", "bold"), (params.message, "")])
        wanted = one_line(params.url or "", 8000) if params.mode == "url" else painted(signature("form", form), None)
        eprint([(f"  {wanted}", ""), (f": {action}" if action else "", "dim")])

    def warn_of_unused(self) -> None:
        if self._unused:
            logger.warning("The server did not ask for %s, which --answer gave.", ", ".join(self._unused))


def _unanswered(params: ElicitParams, advice: str) -> ConfigError:
    return ConfigError(f"The request was given up at the question {one_line(params.message, 80)!r}. {advice}")
