"""The SERVER argument."""

import shlex
import sys

from .. import ConfigError, Http, Stdio


def target(server: str) -> Stdio | Http:
    if server == "demo":
        return Stdio(sys.executable, "-P", "-m", "mcpdial", "serve-demo")
    if not server.startswith("stdio:"):
        return Http(server)
    try:
        return Stdio(*shlex.split(server.removeprefix("stdio:")) or [""])
    except ValueError as error:
        raise ConfigError(f"Cannot read the command line after 'stdio:': {error}") from None
