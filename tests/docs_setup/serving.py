from contextlib import contextmanager
from pathlib import Path


@contextmanager
def setup():
    Path("settings.py").write_text("SECRET_KEY = 'for the example'\n")
    yield {}
