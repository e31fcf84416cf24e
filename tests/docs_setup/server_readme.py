import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def setup():
    yield {"/home/you/shop/.venv/bin/python": Path(sys.executable).as_posix(), "/home/you/shop": Path.cwd().as_posix()}
