"""What a call needs from its tool's definition."""

from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from ..._wire import headers
from ..._wire.codec import Json, decode, dump
from ...schemas import Validator
from . import output


class Definition(Struct, eq=False):
    """Empty for a tool that is not listed."""

    mirrors: headers.Mirrors | None = None
    schema: Validator | None = None
    unusable: str | None = None
    """Why the output schema cannot be used."""
    task_support: str | None = None
    is_wrapped: bool = False
    """The server puts the tool's value in an object, as its one member `result`."""
    is_certain: bool = True
    """False if it was not found in a list that is up to date, so that a later list may say otherwise."""


UNLISTED = Definition(is_certain=False)


class ToolSet:
    """One list of tools. Users who were given the very same list share the object."""

    def __init__(self, frame: bytes, *, mirrors_headers: bool, validates: bool) -> None:
        self.frame = frame
        """As bytes until needed: callers may change the tools that they were given."""
        self.mirrors_headers = mirrors_headers
        self._validates = validates
        self.usable: dict[str, Definition] = {}
        """Those that have been looked up, and can be called."""

    @cached_property
    def by_name(self) -> dict[str, Json]:
        return {tool["name"]: tool for tool in decode(self.frame)}

    def define(self, name: str) -> Definition:
        if (definition := self.usable.get(name)) is not None:
            return definition
        if (tool := self.by_name.get(name)) is None:
            return UNLISTED
        definition = Definition(task_support=(tool.get("execution") or {}).get("taskSupport"))
        if self.mirrors_headers:
            with suppress(ValueError):
                definition.mirrors = headers.find_mirrors(tool["inputSchema"])
        if (schema := tool.get("outputSchema")) is not None:
            definition.is_wrapped = output.shows_wrapper(schema)
            compiled = output.compiled(dump(schema)) if self._validates else None
            if isinstance(compiled, str):
                definition.unusable = compiled
                return definition
            definition.schema = compiled
        self.usable[name] = definition
        return definition
