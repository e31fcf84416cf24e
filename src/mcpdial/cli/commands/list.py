import sys

import click

from ... import Client, Prompt, Resource, ResourceTemplate, ServerError, Tool
from ..._wire.names import METHOD_NOT_FOUND
from ..completing import server_argument
from ..layout import catalogue
from ..options import ALL, Options, with_options
from ..output import Styled, eprint, is_terminal, one_line, show_json
from ..schemas import Schema, prompt_schema, signature
from ..server import NO_TOOLS_DECLARED, find_server

KINDS = ("tools", "resources", "prompts")
_Item = Tool | Prompt | Resource | ResourceTemplate


@with_options(*ALL)
@server_argument
@click.argument("kind", type=click.Choice(KINDS), default="tools", metavar="[tools|resources|prompts]")
def command(options: Options, server: str, kind: str) -> None:
    """List a server's tools, resources or prompts. The default is tools.

    \b
    Examples:
      mcpdial list demo
      mcpdial list demo resources
      mcpdial list 'stdio:python server.py' --json | jq -r '.tools[].name'
    """
    found = find_server(server, options)
    with found.connect() as client:
        declared = [each for each in KINDS if getattr(client.server_capabilities, each) is not None]
        lists: dict[str, list[_Item]] = {kind: []} | ({"resourceTemplates": []} if kind == "resources" else {})
        if kind in declared and kind == "resources":
            lists = {kind: [*client.list_resources()], "resourceTemplates": [*_templates(client)]}
        elif kind in declared:
            lists = {kind: [*(found.tools(client) if kind == "tools" else client.list_prompts())]}
        if is_undeclared := kind == "tools" and kind not in declared:
            eprint(NO_TOOLS_DECLARED)
        if options.json:
            show_json({key: [each.to_dict() for each in items] for key, items in lists.items()})
            return
        rows = [_row(each) for items in lists.values() for each in items]
        catalogue(rows, ["URI", "TYPE", "DESCRIPTION"] if kind == "resources" else [kind[:-1].upper(), "DESCRIPTION"])
        if not rows and not is_undeclared:
            eprint(f"The server has no {kind}.")
        if kind == "tools" and is_terminal(sys.stdout) and (others := [each for each in declared if each != kind]):
            eprint([(f"\nThe server also offers {' and '.join(others)}: mcpdial list SERVER {others[0]}", "dim")])


def _templates(client: Client) -> list[ResourceTemplate]:
    try:
        return client.list_resource_templates()
    except ServerError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


def _row(item: _Item) -> list[Styled]:
    # The first sentence of the first paragraph.
    opening = " ".join((item.description or item.title or "").strip().partition("\n\n")[0].split())
    sentence, stop, _ = opening[20:].partition(". ")
    summary = one_line(opening[:20] + sentence + stop)
    if isinstance(item, Tool):
        return [signature(item.name, Schema(item.input_schema)), summary]
    if isinstance(item, Prompt):
        return [signature(item.name, prompt_schema(item.arguments)), summary]
    uri = item.uri if isinstance(item, Resource) else item.uri_template
    return [[(uri, "bold")], item.mime_type or "-", summary or item.name]
