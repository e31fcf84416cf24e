import click

from ... import CallOptions, Client, ConfigError, McpError, ReadResourceResult, ServerError
from ..._wire.names import SKILLS_EXTENSION
from ..completing import names_of, server_argument
from ..failures import suggestion, unknown
from ..options import ALL, ANSWERS, Options, output_option, with_options
from ..results import emit_result
from ..server import call_options, find_server


@with_options(*ALL, *ANSWERS)
@server_argument
@click.argument("uri", metavar="URI|SKILL[/PATH]", shell_complete=names_of("resources"))
@output_option
def command(options: Options, server: str, uri: str, output: str | None) -> None:
    """Read a resource, or a file of a skill.

    A pipe gets its text or bytes exactly. A skill's name stands for its SKILL.md, and each file of a skill is checked
    against the digest that the server lists.

    \b
    Examples:
      mcpdial read demo demo://readme
      mcpdial read demo demo://squares/12
      mcpdial read https://example.com/mcp file:///logo.png -o logo.png
      mcpdial read https://example.com/mcp refunds/forms/request.md
    """
    with find_server(server, options).connect() as client:
        try:
            limits = call_options(options)
            result = _read_skill(client, uri, limits) or client.read_resource(uri, **limits)
        except ServerError as error:
            if hint := _nearest(client, uri):
                error.add_note(hint)
            raise
        emit_result(result, output, is_json=options.json)


def _read_skill(client: Client, wanted: str, limits: CallOptions) -> ReadResourceResult | None:
    """None if it is no file of a listed skill."""
    if SKILLS_EXTENSION not in client.server_capabilities.extensions:
        return None
    skills = client.list_skills(**limits)
    if ":" in wanted:
        path, owners = wanted, [each for each in skills if wanted.startswith(each.uri.removesuffix("SKILL.md"))]
        owners = sorted(owners, key=lambda each: len(each.uri))[-1:]  # one skill may lie inside another
    else:
        name, _, path = wanted.partition("/")
        if not (owners := [each for each in skills if each.name == name]):
            raise ConfigError(unknown("skill", name, [each.name for each in skills]))
        if len(owners) > 1:
            raise ConfigError(f"Several skills are called {name!r}. Choose from: {', '.join(s.uri for s in owners)}.")
    if not owners:
        return None
    return ReadResourceResult(contents=[client.read_skill(owners[0], path or "SKILL.md", **limits)])


def _nearest(client: Client, uri: str) -> str:
    try:
        known = [each.uri for each in client.list_resources(max_time=5)]
    except McpError:
        return ""
    # Any two URIs of one server are much alike.
    return "" if uri in known else suggestion(uri, known, likeness=0.85).strip()
