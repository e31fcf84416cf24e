"""What a function takes and returns, read from its annotations and its docstring."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from ..._wire.codec import Json, NotJsonError, decode, encode
from ...errors import ConfigError, printable
from ...schemas.coercion import unknown
from ..context import Context
from ..shapes.building import shape_of
from ..shapes.hints import alternatives
from ..shapes.schemas import hoist_definitions
from ..shapes.shape import Shape

# Where a docstring describes parameters, in the Google, NumPy and reST styles.
_PARAMETER_SECTIONS = (
    r"^(Args|Arguments|Parameters|Params): *(\n+[ \t].*)+\n*"
    r"|^(Other )?(Parameters|Params|Arguments|Args)\n-+(\n+(?!.+\n-+$)([ \t].*|[\w*, ]+(:.*)?(?=\n[ \t])|\w+ :.*))+\n*"
    r"|^:(param|parameter|arg|argument|key|keyword|type) .*(\n[ \t].*)*\n?"
)


class Parameter(NamedTuple):
    """One that the caller gives."""

    shape: Shape
    is_required: bool
    make_default: Callable[[], Any] | None = None
    """Set where Python's own default is only a description of it."""


class Signature:
    """Raises ConfigError, naming the parameter, if the function cannot be served."""

    def __init__(self, function: Callable[..., Any]) -> None:
        bare = _with_bare_partials(function)
        inner, bound = inspect.unwrap(bare), set[str]()
        while isinstance(inner, partial):
            inner, bound = inspect.unwrap(inner.func), bound | inner.keywords.keys()
        self.name: str = getattr(inner, "__name__", type(inner).__name__)
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise ConfigError(f"{self.name} is a generator. Return the result, and report progress through Context.")
        self.is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._names = getattr(inner, "__globals__", None) or vars(sys.modules[inner.__module__])
        self.docstring = inspect.getdoc(inner)
        self.description, self._described = _read_docstring(self.docstring)
        """The docstring, without what it says of parameters."""
        self.parameters: dict[str, Parameter] = {}
        self.context_names: list[str] = []
        self.extras: Parameter | None = None
        """What `**arguments` takes, if the function has it."""
        signature = inspect.signature(bare)
        for name, parameter in signature.parameters.items():
            try:
                if name not in bound:  # which a caller must not be able to replace
                    self._add(parameter)
            except (TypeError, NameError, ValueError, ImportError) as error:
                raise ConfigError(f"The parameter {name!r} of {self.name} cannot be used: {error}.") from None
        self.text_names = {name for name, each in self.parameters.items() if each.shape.schema.get("type") == "string"}
        self._reserved = {*self.context_names, *bound}
        self._returned = signature.return_annotation

    def _resolve(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return get_type_hints(holder, self._names, include_extras=True)["it"]

    @property
    def returned(self) -> Any:
        return self._resolve(self._returned)

    def _add(self, parameter: inspect.Parameter) -> None:
        hint = self._resolve(parameter.annotation)
        default: Any = parameter.default
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY):
            raise TypeError("arguments are passed by name")
        if parameter.name == "self" and hint is Any:
            raise TypeError("offer the method of an instance, as in server.tool(shop.refund)")
        if Context in alternatives(hint):
            self.context_names.append(parameter.name)
            return
        is_required, make_default = default is parameter.empty, None
        if _is_field(default):  # count: int = Field(1, gt=0)
            hint, is_required, default = Annotated[hint, default], True, parameter.empty
        for field in get_args(hint)[1:] if is_required and get_origin(hint) is Annotated else ():
            if _is_field(field) and not field.is_required():
                is_required, make_default = False, partial(field.get_default, call_default_factory=True)
        if default is None and get_origin(hint) is not Annotated:  # count: int = None
            hint = Union[hint, None] if hint not in (Any, object) else hint  # noqa: UP007
        shape = shape_of(hint)
        if text := self._described.get(parameter.name):
            shape.schema["description"] = text
        with suppress(NotJsonError):
            if default is not parameter.empty and not (default is None and "type" in shape.schema):
                shape.schema["default"] = decode(encode(default))
        read = Parameter(shape, is_required, make_default)
        if parameter.kind is parameter.VAR_KEYWORD:
            self.extras = read
        else:
            self.parameters[parameter.name] = read

    def input_schema(self) -> Json:
        properties = {name: dict(each.shape.schema) for name, each in self.parameters.items()}
        schema: Json = {"type": "object", "properties": properties}
        if required := [name for name, each in self.parameters.items() if each.is_required]:
            schema["required"] = required
        extras = dict(self.extras.shape.schema) if self.extras else {}
        schema["additionalProperties"] = extras or self.extras is not None
        hoist_definitions(schema, [*properties.values(), extras])
        return schema

    def read(self, arguments: Json) -> dict[str, Any]:
        """The keyword arguments for a call. Raises ValueError, with a text for the caller, if they do not fit."""
        named, faults = {}, []
        for name, value in arguments.items():
            parameter = self.parameters.get(name) or (None if name in self._reserved else self.extras)
            if parameter is None:
                faults.append(unknown(name, self.parameters, arguments))
                continue
            try:
                named[name] = parameter.shape.read_leniently(value)
            except ValueError as error:
                faults.append(f"{printable(name, 80)}: {printable(str(error), 1000)}")
        if faults or len(named) != len(self.parameters) or self.extras:
            for name, parameter in self.parameters.items():
                if name not in arguments and parameter.is_required:
                    faults.append(f"{name} is missing")
                elif name not in arguments and parameter.make_default is not None:
                    named[name] = parameter.make_default()
        if faults:
            raise ValueError(f"Invalid arguments: {'; '.join(faults[:10])}")
        return named


def _is_field(value: Any) -> bool:
    """Pydantic's, or one derived from that, as FastAPI's `Query` and SQLModel's `Field` are."""
    return any(kind.__module__ == "pydantic.fields" for kind in type(value).__mro__)


def _with_bare_partials(function: Callable[..., Any]) -> Callable[..., Any]:
    """After `update_wrapper` a partial passes for its function, as if it had bound nothing."""
    found = inspect.unwrap(function, stop=lambda each: isinstance(each, partial) or hasattr(each, "__signature__"))
    if isinstance(found, partial) and inspect.unwrap(found) in (found, inspect.unwrap(found.func)):
        return partial(_with_bare_partials(found.func), *found.args, **found.keywords)
    return function


def _read_docstring(text: str | None) -> tuple[str | None, dict[str, str]]:
    """The description, and each parameter's, in the Google, NumPy or reST style."""
    if not text or "\n" not in text:
        return text, {}
    import docstring_parser

    described = {
        name.strip(" *"): each.description
        for each in docstring_parser.parse(f"\n{text}").params  # or a first line's section loses its indent
        for name in each.arg_name.split(",")
        if each.description
    }
    if not described or not all(map(str.isidentifier, described)):  # the schema has no place for `options.depth`
        return text, described
    # Cut from the text itself, since the parser drops what it does not know, and a model needs all the rest.
    return re.sub(_PARAMETER_SECTIONS, "", text, flags=re.MULTILINE).strip() or None, described
