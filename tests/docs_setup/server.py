import re
import sys
from contextlib import contextmanager
from pathlib import Path

TUTORIAL = Path(__file__).parents[2] / "docs" / "server" / "README.md"


@contextmanager
def setup():
    config = re.search(r"```json\n(.*?)```", TUTORIAL.read_text(), re.DOTALL)[1]
    config = config.replace("/home/you/shop/.venv/bin/python", Path(sys.executable).as_posix())
    Path(".mcp.json").write_text(config.replace("/home/you/shop", Path.cwd().as_posix()))
    yield {}
