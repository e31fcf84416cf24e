"""A function as a tool, a resource or a prompt: its definition, and its answer to a request."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from difflib import get_close_matches
from functools import partial
from typing import Any, ClassVar

from ..._wire import headers, methods, names
from ..._wire.codec import Json, decode, encode
from ..._wire.methods import Method
from ..._wire.templates import UriTemplate
from ...errors import ConfigError, printable
from ...schemas import Validator
from ...schemas.coercion import coerce, from_typed
from ...types import Prompt, Resource, ResourceTemplate, Tool
from ..errors import RpcError, ToolFailure, failed_result, invalid_params
from ..request import Request
from ..services import Services
from ..tasks import protocol as tasks
from ..users import Access
from . import results
from .completions import as_texts, choices_in, completion_result
from .function import Function

_OPTIONS = ("timeout", "replay", "run_on", "complete", "ttl_ms", "cache_scope", "scopes", "visible", "task")


class Entry(ABC):
    """One item of a list. `members` go into its definition under their wire names."""

    listing: Method
    skill: Json | None = None
    """Its entry in the list of skills, if it is one."""
    kind: ClassVar[str]

    def __init__(
        self, function: Function, name: str | None, members: Json, completers: Mapping[str, Any] | None = None
    ) -> None:
        self.function = function
        self.access = Access.taken_from(members)
        self.signature = signature = function.signature
        # What is said of parameters stays in the text where the definition has no place for it.
        keeps_all = self.kind == "resource" or signature.extras is not None or "inputSchema" in members
        text = signature.docstring if keeps_all else signature.description
        description = {"description": text} if text else {}
        given = {key: each for key, each in members.items() if each is not None}
        self.definition: Json = {"name": name or signature.name} | description | decode(encode(given))
        self.completers: dict[str, Function | list[str]] = {
            key: each if isinstance(each, Function) else as_texts(each) for key, each in (completers or {}).items()
        }
        for argument in self.completers.keys() - signature.parameters.keys():
            raise ConfigError(f"complete names {argument!r}, which is not a parameter of {signature.name}.")
        for argument, parameter in signature.parameters.items():
            if completers is not None and (choices := choices_in(parameter.shape.schema)):
                self.completers.setdefault(argument, choices)

    def _check_definition(self, kind: Any) -> None:
        try:
            kind.from_dict(self.definition)
        except ValueError as error:
            raise ConfigError(f"The definition of {self.signature.name} is malformed: {error}") from None
        # Any other member is sent as it is, so a slip would pass unseen.
        known = [field.key for field in kind._fields.values()]
        for member in self.definition.keys() - known:
            near = get_close_matches(member, [*known, *_OPTIONS], 1, 0.8)
            if near or "_" in member[1:] or member.endswith("Hint"):
                advice = f" Did you mean {near[0]!r}?" if near and near != [member] else ""
                advice = " It belongs in annotations." if member.endswith("Hint") else advice
                raise ConfigError(f"{member!r} is not an option of a {self.kind}.{advice}")
        for member in self.definition.get("annotations", ()):
            if "_" in member[1:]:
                raise ConfigError(f"The annotation {member!r} needs its wire name, such as readOnlyHint.")

    def _unusable_return_type(self, error: Exception) -> ConfigError:
        return ConfigError(f"The return type of {self.signature.name} cannot be used: {error}.")

    def listed(self, request: Request) -> Json:
        return self.definition

    def has_file(self, uri: str) -> bool:
        return False

    def children_of(self, uri: str) -> list[Json] | None:
        """None unless that is one of its directories."""
        return None

    @abstractmethod
    async def answer(self, request: Request, services: Services) -> Json: ...

    def _read(self, arguments: Any) -> dict[str, Any]:
        known = self.signature.parameters
        typed = {name: from_typed(each, known[name].shape.schema) for name, each in arguments.items() if name in known}
        try:
            return self.signature.read(arguments | typed)
        except ValueError as error:
            raise invalid_params(str(error)) from None

    async def complete(self, request: Request, services: Services) -> Json:
        argument, context = request.params["argument"], request.params.get("context")
        completer, start = self.completers.get(argument["name"], []), argument["value"]
        if isinstance(completer, list):
            return completion_result([each for each in completer if each.lower().startswith(start.lower())])
        chosen = context.get("arguments") if isinstance(context, dict) else None
        given = [start, chosen if isinstance(chosen, dict) else {}]
        return await completer.run(
            dict(zip(completer.signature.parameters, given, strict=False)), dict, request, services, completion_result
        )


def _arguments(request: Request) -> Json:
    arguments = request.params.get("arguments")
    if not isinstance(arguments, dict | None):
        raise invalid_params("arguments must be an object")
    return arguments or {}


class ToolEntry(Entry):
    """A function that a model calls."""

    listing, kind = methods.LIST_TOOLS, "tool"

    def __init__(self, function: Function, name: str | None, members: Json, *, objects_only: bool) -> None:
        super().__init__(function, name, members)
        own_schema = self.definition.get("inputSchema")
        try:
            self._validator = None if own_schema is None else Validator(own_schema)
            schema = self.definition.setdefault("inputSchema", self.signature.input_schema())
            self._mirrors = headers.find_mirrors(schema)
            if schema.get("type") != "object":
                raise ValueError('its "type" must be "object"')
        except (TypeError, ValueError) as error:
            raise ConfigError(f"The inputSchema of {self.signature.name} cannot be used: {error}") from None
        try:
            own_schema = self.definition.pop("outputSchema", None)
            self._output = output = results.ToolOutput(self.signature.returned, own_schema, objects_only=objects_only)
        except (TypeError, NameError, ValueError) as error:
            raise self._unusable_return_type(error) from None
        self._legacy_definition = self.definition
        if output.schema is not None:
            self._legacy_definition = self.definition | {"outputSchema": output.legacy_schema}
            self.definition = self.definition | {"outputSchema": output.schema}
        if function.task:
            support = {"taskSupport": "required" if function.task == "required" else "optional"}
            self._legacy_definition = self._legacy_definition | {"execution": support}
        self._check_definition(Tool)

    def listed(self, request: Request) -> Json:
        return self.definition if request.is_stateless else self._legacy_definition

    async def answer(self, request: Request, services: Services) -> Json:
        arguments = _arguments(request)
        if self._mirrors:
            check_mirrors(self._mirrors, request, arguments)
        if self.function.task:
            request.may_be_task = tasks.takes_task(request, is_required=self.function.task == "required")
        try:
            to_result = partial(self._output.result, request=request)
            return await self.function.run(arguments, self._read, request, services, to_result)
        except ToolFailure as failure:
            return failed_result(failure)

    def _read(self, arguments: Any) -> dict[str, Any]:
        try:
            return self.signature.read(arguments if self._validator is None else self._validated(arguments))
        except ValueError as error:
            raise ToolFailure(str(error)) from None

    def _validated(self, arguments: Json) -> Json:
        schema = self.definition["inputSchema"]
        try:
            arguments = dict(coerce(arguments, schema, schema))
        except ValueError as error:
            raise ValueError(f"Invalid arguments: {error}") from None
        if self._validator is not None and (faults := self._validator.faults(arguments, 10)):
            raise ValueError(printable(f"Invalid arguments: {'; '.join(map(str, faults))}"))
        return arguments


def check_mirrors(mirrors: Any, request: Request, arguments: Json) -> None:
    """That the headers which a tool's schema asks for agree with its arguments."""
    if mirrors and request.headers and request.is_stateless:
        expected = headers.mirrored_headers(mirrors, arguments)
        for name in mirrors:
            if not headers.agrees(request.headers.get(name.lower()), expected.get(name)):
                raise RpcError(names.HEADER_MISMATCH, f"The {name} header is missing, or does not match the body")


class ResourceEntry(Entry):
    """A function behind a URI, or behind all the URIs of a template."""

    kind = "resource"

    def __init__(
        self, function: Function, uri: str, name: str | None, members: Json, completers: Mapping[str, Any], hints: Json
    ) -> None:
        super().__init__(function, name, members, completers)
        try:
            self._hints, self._returned = hints, results.Returned(self.signature.returned)
        except (TypeError, NameError, ValueError) as error:
            raise self._unusable_return_type(error) from None
        try:
            self.template = UriTemplate(uri)
        except (TypeError, ValueError) as error:
            raise ConfigError(
                f"{uri!r} cannot be a resource's URI: {error}. Write @server.resource('scheme://path')."
            ) from None
        variables, parameters = self.template.variables, self.signature.parameters
        for each in variables if self.signature.extras is None else ():
            if each not in parameters:
                raise ConfigError(
                    f"{uri} has the variable {each!r}, which is not a parameter of {self.signature.name}."
                )
        for each, parameter in parameters.items():
            if parameter.is_required and each not in variables:
                raise ConfigError(f"The parameter {each!r} of {self.signature.name} is not a variable of {uri}.")
        self.listing = methods.LIST_TEMPLATES if variables else methods.LIST_RESOURCES
        self.definition[self.listing.item_key] = uri
        results.add_zone(self.definition)
        self._check_definition(ResourceTemplate if variables else Resource)

    async def answer(self, request: Request, services: Services) -> Json:
        uri = request.params["uri"]

        def to_result(value: Any) -> Json:
            if value is None:
                raise no_such_resource(request)
            return results.resource_result(value, self._returned, uri, self.definition.get("mimeType"))

        result = await self.function.run(self.template.match(uri) or {}, self._read, request, services, to_result)
        return self._hints | result if request.is_stateless and "resultType" not in result else result


def no_such_resource(request: Request) -> RpcError:
    code = names.INVALID_PARAMS if request.is_stateless else names.LEGACY_RESOURCE_NOT_FOUND
    return RpcError(code, f"Unknown resource: {printable(request.params['uri'], 200)}", {"uri": request.params["uri"]})


class PromptEntry(Entry):
    """A function that gives messages for a user to start from."""

    listing, kind = methods.LIST_PROMPTS, "prompt"

    def __init__(self, function: Function, name: str | None, members: Json, completers: Mapping[str, Any]) -> None:
        super().__init__(function, name, members, completers)
        arguments = [
            {"name": name, "required": each.is_required}
            | {key: text for key, text in each.shape.schema.items() if key == "description"}
            for name, each in self.signature.parameters.items()
        ]
        self.definition.setdefault("arguments", arguments)
        self._skippable = {name for name, each in self.signature.parameters.items() if not each.is_required}
        try:
            self._returned = results.Returned(self.signature.returned)
        except (TypeError, NameError):  # such as a TypedDict of a role and a block
            self._returned = results.Returned(Any)
        self._check_definition(Prompt)

    async def answer(self, request: Request, services: Services) -> Json:
        # Hosts send "" for a field that the user has left empty.
        given = {name: each for name, each in _arguments(request).items() if each != "" or name not in self._skippable}
        to_result = partial(results.prompt_result, returned=self._returned, version=request.protocol_version)
        return await self.function.run(given, self._read, request, services, to_result)
