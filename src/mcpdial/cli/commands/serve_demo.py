import time
from contextlib import ExitStack

import click

from ... import ConfigError
from ...testing.demo import demo


@click.command()
@click.option("--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve on loopback, not stdio.")
def command(port: int | None) -> None:
    """Run the demo server for another client. Over HTTP it prints its URL.

    \b
    Examples:
      mcpdial serve-demo
      mcpdial serve-demo --http 8000
    """
    if port is None:
        demo.run_stdio()
        return
    with ExitStack() as stack:
        try:
            url = stack.enter_context(demo.serve_http(port))
        except OSError as error:
            raise ConfigError(f"Cannot listen on port {port}: {error.strerror}.") from None
        click.echo(url)
        while True:  # until Ctrl-C
            time.sleep(0.1)
