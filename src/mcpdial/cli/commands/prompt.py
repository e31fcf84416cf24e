import click

from ... import ConfigError
from ..arguments import GivenArguments
from ..completing import names_of, server_argument
from ..failures import unknown
from ..observing import show_progress
from ..options import ALL, Options, output_option, with_options
from ..results import emit_result
from ..schemas import prompt_schema
from ..server import find_server


@with_options(*ALL)
@server_argument
@click.argument("name", shell_complete=names_of("prompts"))
@click.argument("pairs", metavar="[NAME=VALUE]...", nargs=-1)
@click.option("--file", "files", metavar="NAME=PATH", multiple=True, help="Take a value from a file, or - for stdin.")
@output_option
def command(
    options: Options, server: str, name: str, pairs: tuple[str, ...], files: tuple[str, ...], output: str | None
) -> None:
    """Get a prompt, with its arguments filled in.

    \b
    Examples:
      mcpdial prompt demo review code='x = 1'
      mcpdial prompt demo review --file code=main.rs language=rust
    """
    given = GivenArguments(pairs, files)
    with find_server(server, options).connect() as client:
        prompts = {each.name: each for each in client.list_prompts()}
        if name not in prompts:
            raise ConfigError(unknown("prompt", name, prompts))
        arguments = given.fit(name, prompt_schema(prompts[name].arguments))
        result = client.get_prompt(name, arguments, on_progress=show_progress)
        emit_result(result, output, is_json=options.json)
