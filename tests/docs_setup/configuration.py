import os
import re
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

PAGE = Path(__file__).parents[2] / "docs" / "configuration.md"


@contextmanager
def setup():
    Path(".mcp.json").write_text(re.search(r"```json\n(.*?)```", PAGE.read_text(), re.DOTALL)[1])
    with mock.patch.dict(os.environ):
        os.environ.pop("API_TOKEN", None)
        yield {}
