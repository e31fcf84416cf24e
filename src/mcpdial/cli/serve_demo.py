import threading

import click


@click.command("serve-demo")
@click.option("--http", "port", type=click.IntRange(0, 65535), metavar="PORT", help="Serve on loopback, not stdio.")
def serve_demo(port: int | None) -> None:
    """Run the demo server for another client."""
    from ..testing.demo import demo

    if port is None:
        demo.run_stdio()
        return
    with demo.serve_http(port) as url:
        click.echo(url)
        threading.Event().wait()
