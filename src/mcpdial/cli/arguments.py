"""From `k=v`, `k:=JSON`, --file and --args to arguments that fit a schema."""

import binascii
import json
import os
import re
from collections.abc import Container, Sequence
from contextlib import suppress
from typing import Any

import click

from .. import ConfigError
from .._logs import logger
from ..schemas import SchemaError, Validator
from .failures import unknown
from .output import as_json, one_line, painted
from .schemas import Schema, signature

MAX_FILE_SIZE = 256 << 20
MAX_FAULTS = 10


class GivenArguments:
    """The arguments on the command line: read before the server starts, and typed once the schema is known."""

    def __init__(self, pairs: Sequence[str], files: Sequence[str] = (), whole: str | None = None) -> None:
        named_files = [_split(each, "--file takes NAME=PATH") for each in files]
        if [whole, *(path for _, path in named_files)].count("-") > 1:
            raise ConfigError("Only one of --args and --file can read stdin.")
        self._base = {} if whole is None else _parsed(_read("-") if whole == "-" else whole, "--args")
        if not isinstance(self._base, dict):
            raise ConfigError("--args takes a JSON object, such as '{\"a\": 2}', or - for stdin.")
        self._exact: dict[str, Any] = {}
        self._texts: dict[str, list[str | bytes]] = {}
        given: list[tuple[str, str | bytes]] = []
        if any(re.match(r"""\s*\{\s*(["'}]|\w+:|$)""", each) for each in pairs):
            raise click.UsageError("To give the arguments as one JSON object, put --args before it.")
        for name, value in (_split(each, "An argument is NAME=VALUE or NAME:=JSON") for each in pairs):
            if re.search("[\ud800-\udfff]", name + value):
                raise ConfigError(f"The value of {name} is not UTF-8 text.")
            if not name.endswith(":"):
                given.append((name, value))
            elif (name := name[:-1]) in self._exact:
                raise ConfigError(f"{name} is given twice.")
            else:
                self._exact[name] = _parsed(value, f"The value of {name}")
        for name, text in given + [(name, _read(path)) for name, path in named_files]:
            if name in self._exact:
                raise ConfigError(f"{name} is given twice.")
            self._texts.setdefault(name, []).append(text)

    @property
    def names(self) -> list[str]:
        return [*self._base, *self._exact, *self._texts]

    def only(self, names: Container[str]) -> "GivenArguments":
        part = GivenArguments(())
        part._exact = {name: value for name, value in (self._base | self._exact).items() if name in names}
        part._texts = {name: values for name, values in self._texts.items() if name in names}
        return part

    def fit(self, owner: str, schema: Schema, *, validate: bool = True) -> dict[str, Any]:
        """Raises ConfigError, with every fault and the signature of `owner`."""
        arguments, faults = self._base | self._exact, []
        for name, values in self._texts.items():
            try:
                arguments[name] = _typed_values(name, values, schema.member(name))
            except ValueError as error:
                faults.append(str(error))
        if validate and not faults:
            arguments = _with_defaults(arguments, schema)
            strange = [] if schema.is_open else [name for name in arguments if name not in schema.properties]
            faults = [unknown("argument", name, schema.properties) for name in strange if name not in schema.required]
            faults = faults or faults_in(arguments, schema)
        if faults:
            raise ConfigError("\n".join([*faults[:MAX_FAULTS], f"  {painted(signature(owner, schema), None)}"]))
        return arguments


def _with_defaults(value: Any, schema: Schema, depth: int = 32) -> Any:
    """zod lists a property that has a default as required, and a server may then insist on it."""
    if not (depth and schema.node):
        return value
    if isinstance(value, list):
        return [_with_defaults(each, schema.items, depth - 1) for each in value]
    if not isinstance(value, dict):
        return value
    shape = schema.shape_of(value)
    members = {name: shape.member(name).parts for name in shape.required if name not in value}
    defaults = {name: part["default"] for name, parts in members.items() for part in parts[::-1] if "default" in part}
    return {name: _with_defaults(each, shape.member(name), depth - 1) for name, each in (value | defaults).items()}


def typed(text: str, schema: Schema) -> Any:
    """Text stays text wherever the schema takes it, or says nothing. So does text that is no value of its type."""
    if "string" in schema.types or text in schema.choices or not (schema.types or schema.choices):
        return text
    with suppress(ValueError):
        if not isinstance(value := _parsed(text, "it"), str):
            return value
    return text


def faults_in(arguments: dict[str, Any], schema: Schema, *, formats: bool = False) -> list[str]:
    """No fault quotes a value, which may be a secret or a whole file."""
    if missing := [name for name in schema.required if name not in arguments]:
        return [f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} missing."]
    try:
        validator = Validator(schema.node, formats=formats, mask="the value")
    except SchemaError as refusal:
        cause = one_line(str(refusal).partition("\n")[0])
        logger.warning("The arguments go unchecked, because their schema cannot be used: %s", cause)
        return []
    faults = []
    for steps, message, value in validator.faults(arguments, MAX_FAULTS):
        path, member = ".".join(map(str, steps)), schema
        for step in steps:
            member = member.items if isinstance(step, int) else member.member(step)
        if path and _is_mistyped(value, member):
            faults.append(f"{path} must be {'of type ' if member.types else ''}{member.label()}.")
        else:
            faults.append(f"{path or 'The arguments'}: {one_line(message, 300)}.")
    return list(dict.fromkeys(faults))


def _is_mistyped(value: Any, schema: Schema) -> bool:
    kinds = {str: "string", bool: "boolean", int: "integer number", float: "number", list: "array", dict: "object"}
    fits = set(kinds.get(type(value), "null").split()) & set(schema.types)
    return bool(schema.types or schema.choices) and not fits and as_json(value) not in map(as_json, schema.choices)


def _typed_values(name: str, values: list[str | bytes], schema: Schema) -> Any:
    """An array is given as JSON, or by giving its name once for each item."""
    is_binary_item = schema.types == ["array"] and _wants_base64(schema.items) and type(values[0]) is bytes
    if len(values) == 1 and not is_binary_item:
        text = _text(name, values[0], schema)
        value = typed(text, schema)
        if "array" not in schema.types or isinstance(value, list) or not _is_mistyped(value, schema):
            return value
        if text.lstrip().startswith("["):
            raise ValueError(f"{name} starts like a JSON array, but is not one. Write {name}:='[\"...\"]'.")
    elif "array" not in schema.types:
        raise ValueError(f"{name} is given twice, and is not an array.")
    return [typed(_text(name, each, schema.items), schema.items) for each in values]


def _wants_base64(schema: Schema) -> bool:
    return not {schema.text("contentEncoding"), schema.text("format")}.isdisjoint({"base64", "byte"})


def _text(name: str, value: str | bytes, schema: Schema) -> str:
    if isinstance(value, str):
        return value
    if _wants_base64(schema):
        return binascii.b2a_base64(value, newline=False).decode()
    try:
        return value.decode("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"The file for {name} is not UTF-8 text, and the schema does not ask for Base64.") from None


def _split(pair: str, rule: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not (equals and name.removesuffix(":")):
        raise click.UsageError(f"{rule}, which {one_line(pair, 40)!r} is not.")
    return name, value


def _parsed(text: str | bytes, what: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{what} is not JSON: {error}.") from None
    return value


def _read(path: str) -> bytes:
    if path == "-" and (ctx := click.get_current_context(silent=True)) and ctx.obj is not None:
        raise ConfigError("In the shell, stdin has the commands. Name a file in place of -.")
    try:
        with click.open_file(os.path.expanduser(path), "rb") as file:
            data: bytes = file.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_SIZE:
        raise ConfigError(f"{'stdin' if path == '-' else path} has more than {MAX_FILE_SIZE >> 20} MiB.")
    return data
