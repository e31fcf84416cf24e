import os
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from tests.support.redis import RedisServer


@contextmanager
def setup():
    with RedisServer(Path.cwd()) as redis, patch.dict(os.environ, SHOP_STORE=redis.url):
        yield {}
