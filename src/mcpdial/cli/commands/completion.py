import click
from click.shell_completion import get_completion_class

from ..output import show_safe
from . import COMPLETION_VARIABLE


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options, servers and tools.

    \b
    Examples, for your shell's start-up file:
      eval "$(mcpdial completion bash)"
      eval "$(mcpdial completion zsh)"
      mcpdial completion fish | source
    """
    completer = get_completion_class(shell)
    assert completer is not None
    show_safe(completer(ctx.find_root().command, {}, "mcpdial", COMPLETION_VARIABLE).source())
