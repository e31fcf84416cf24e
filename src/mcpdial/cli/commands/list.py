import sys

import click

from ... import Prompt, Resource, ResourceTemplate, Tool
from ..._wire.names import SKILLS_EXTENSION
from ...types.skills import Skill
from ..completing import server_argument
from ..layout import catalogue
from ..options import ALL, Options, with_options
from ..output import Styled, eprint, first_sentence, is_terminal, show_json
from ..schemas import Schema, prompt_schema, signature
from ..server import NO_TOOLS_DECLARED, find_server, list_templates

KINDS = ("tools", "resources", "prompts", "skills")
_Item = Tool | Prompt | Resource | ResourceTemplate | Skill


@with_options(*ALL)
@server_argument
@click.argument("kind", type=click.Choice(KINDS), default="tools", metavar="[tools|resources|prompts|skills]")
def command(options: Options, server: str, kind: str) -> None:
    """List a server's tools, resources, prompts or skills. The default is tools.

    \b
    Examples:
      mcpdial list demo
      mcpdial list demo resources
      mcpdial list 'stdio:python server.py' --json | jq -r '.tools[].name'
    """
    found = find_server(server, options)
    with found.connect() as client:
        capabilities = client.server_capabilities
        declared = [each for each in KINDS[:-1] if getattr(capabilities, each) is not None]
        declared += ["skills"] if SKILLS_EXTENSION in capabilities.extensions else []
        lists: dict[str, list[_Item]] = {kind: []} | ({"resourceTemplates": []} if kind == "resources" else {})
        if kind in declared and kind == "resources":
            lists = {kind: [*client.list_resources()], "resourceTemplates": [*list_templates(client)]}
        elif kind in declared and kind == "skills":
            lists = {kind: [*client.list_skills()]}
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
            how = "list" if found.client else "mcpdial list SERVER"
            eprint([(f"\nThe server also offers {' and '.join(others)}: {how} {others[0]}", "dim")])


def _row(item: _Item) -> list[Styled]:
    if isinstance(item, Skill):
        return [[(item.name, "bold")], first_sentence(item.description)]
    summary = first_sentence(item.description or item.title or "")
    if isinstance(item, Tool):
        return [signature(item.name, Schema(item.input_schema)), summary]
    if isinstance(item, Prompt):
        return [signature(item.name, prompt_schema(item.arguments)), summary]
    uri = item.uri if isinstance(item, Resource) else item.uri_template
    return [[(uri, "bold")], item.mime_type or "-", summary or item.name]
