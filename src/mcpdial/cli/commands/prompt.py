import click

from ... import ConfigError
from ..arguments import GivenArguments
from ..completing import argument_options, names_of, server_argument
from ..failures import unknown
from ..options import ALL, ANSWERS, Options, output_option, with_options
from ..results import emit_result
from ..schemas import prompt_schema
from ..server import call_options, find_server


@with_options(*ALL, *ANSWERS)
@server_argument
@click.argument("name", shell_complete=names_of("prompts"))
@argument_options
@output_option
def command(
    options: Options,
    server: str,
    name: str,
    pairs: tuple[str, ...],
    files: tuple[str, ...],
    whole: str | None,
    output: str | None,
) -> None:
    """Get a prompt, with its arguments filled in.

    \b
    Examples:
      mcpdial prompt demo review code='x = 1'
      mcpdial prompt demo review --file code=main.rs language=rust
    """
    given = GivenArguments(pairs, files, whole)
    with find_server(server, options).connect() as client:
        prompts = {each.name: each for each in client.list_prompts()}
        if name not in prompts:
            raise ConfigError(unknown("prompt", name, prompts))
        arguments = given.fit(name, prompt_schema(prompts[name].arguments))
        result = client.get_prompt(name, arguments, **call_options(options))
        emit_result(result, output, is_json=options.json)
