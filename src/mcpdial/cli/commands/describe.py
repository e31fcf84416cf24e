import inspect
import shlex
from collections.abc import Iterator
from itertools import islice

import click

from ... import ConfigError, Tool
from ..completing import names_of, server_argument
from ..examples import example_words
from ..layout import heading, paragraph, table
from ..options import ALL, Options, with_options
from ..output import Styled, as_json, one_line, show, show_json
from ..schemas import Schema, signature
from ..server import SelectedServer, find_server
from ..targets import is_name

MAX_FIELDS = 500
_HINTS = {
    "read_only_hint": ("read-only", "not read-only"),
    "destructive_hint": ("destructive", "not destructive"),
    "idempotent_hint": ("idempotent", "not idempotent"),
    "open_world_hint": ("reaches the outside world", "stays within the server"),
}
_LIMITS = (
    *("default", "format", "pattern", "minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "contentEncoding"),
)


@with_options(*ALL)
@server_argument
@click.argument("tool", shell_complete=names_of("tools"))
def command(options: Options, server: str, tool: str) -> None:
    """Show one tool in full, with an example call.

    \b
    Examples:
      mcpdial describe demo count
      mcpdial describe demo count --json | jq .inputSchema
    """
    found = find_server(server, options)
    with found.connect() as client:
        definition = found.tool(client, tool)
    if options.json:
        show_json(definition.to_dict())
        return
    schema = Schema(definition.input_schema)
    paragraph(signature(tool, schema))
    for text in filter(None, [definition.title, inspect.cleandoc(definition.description or ""), _hints(definition)]):
        paragraph(text, 2)
    for title, each in (("Arguments", schema), ("Result", Schema(definition.output_schema))):
        if rows := list(islice(_fields(each), MAX_FIELDS)):
            heading(title)
            table(rows, indent=2)
    heading("Example")
    try:
        words = example_words(tool, schema)
    except ConfigError as refusal:
        paragraph(f"mcpdial found no values that the schema takes. {str(refusal).splitlines()[0]}", 2)
    else:
        start = ["call"] if found.client else ["mcpdial", "call", *_where(server, found, options)]
        show("  " + shlex.join([*start, *words]))


def _hints(tool: Tool) -> str:
    values = {words: getattr(tool.annotations, name, None) for name, words in _HINTS.items()}
    hints = [words[not value] for words, value in values.items() if value is not None]
    return f"The server's hints: {', '.join(hints)}." if hints else ""


def _fields(schema: Schema, prefix: str = "", outer: tuple[int, ...] = ()) -> Iterator[list[Styled]]:
    """Nested fields too, as `points[].x`. `outer` ends a schema that contains itself."""
    if (identity := id(schema.get("properties"))) in outer or len(outer) > 5:
        return
    for name, field in schema.properties.items():
        notes = ["required"] if name in schema.required else []
        notes += [f"{key} {one_line(as_json(field.get(key)))}" for key in _LIMITS if field.get(key) is not None]
        notes += [f"one of {', '.join(map(as_json, field.choices))}"] if len(field.choices) > 8 else []
        text, note = " ".join(field.text("description").split()), f"({', '.join(notes)})" if notes else ""
        yield [[(prefix + name, "cyan")], field.label(), [(f"{text} " if text else "", ""), (note, "dim")]]
        yield from _fields(field, f"{prefix}{name}.", (*outer, identity))
        yield from _fields(field.items, f"{prefix}{name}[].", (*outer, identity))


def _where(typed: str, server: SelectedServer, options: Options) -> list[str]:
    """The server as it was typed, unless that holds a secret."""
    config = ["--config", options.config] if options.config else []
    is_public = is_name(typed) or not ("***" in str(server.target) or str(server.target).endswith("..."))
    return [*config, typed if is_public else "SERVER"]
