"""Where `make` installs the third-party servers and clients that the files in this folder list."""

import shutil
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
