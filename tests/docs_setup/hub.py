import json
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def setup():
    servers = {"demo": {"command": "mcpdial", "args": ["serve-demo"]}, "typo": {"command": "no-such-command"}}
    Path("mcp.json").write_text(json.dumps({"mcpServers": servers}))
    yield {}
