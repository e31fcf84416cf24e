"""Where `make` installs the third-party servers and clients that the files in this folder list."""

import shutil
import sysconfig
from pathlib import Path

INSTALLED = Path(__file__).parents[2] / ".peers"
NODE_MODULES = INSTALLED / "node" / "node_modules"
_NODE = shutil.which("node", path=NODE_MODULES / ".bin") or "node"
# Without the preload, Node servers listen on every interface.
NODE = [_NODE, "-r", str(Path(__file__).parent / "node" / "loopback.cjs")]


def program(environment, name="python"):
    return str(INSTALLED / environment / "bin" / name)


def node_program(package):
    return [*NODE, str(NODE_MODULES / "@modelcontextprotocol" / package / "dist" / "index.js")]


def with_mcpdial(environment, module):
    """A command that runs a module in a peer's Python, which takes what it lacks from this environment."""
    start = (
        "import runpy, site, sys; site.addsitedir(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), {}, '__main__')"
    )
    return [program(environment), "-c", start, sysconfig.get_path("purelib"), module]
