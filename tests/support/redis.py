"""A real Redis on loopback, which a test can kill, pause and restart. REDIS_SERVER names another, such as Valkey."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from . import eventually, free_port

PROGRAM = os.environ.get("REDIS_SERVER", "redis-server")


class RedisServer:
    """`url` is for `store=`, and `client` is a blocking redis-py client."""

    def __init__(self, folder, *options, password=None, persists=False):
        self.port, self._folder = free_port(), folder
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0))
        self._options = [*options, *(["--requirepass", password] if password else [])]
        self._options += ["--appendonly", "yes", "--appendfsync", "always"] if persists else []
        self._process = None

    def __enter__(self):
        if not shutil.which(PROGRAM):
            pytest.skip(needs_redis.kwargs["reason"])
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self):
        """On the same port, and empty unless it `persists`."""
        place = ["--bind", "127.0.0.1", "--port", str(self.port), "--dir", self._folder, "--logfile", "redis.log"]
        self._process = subprocess.Popen([PROGRAM, *place, "--save", "", *self._options])
        eventually(self._is_ready, 30)

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "redis.log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def kill(self):
        self._process.kill()
        self._process.wait()
        self.client.connection_pool.disconnect()

    def restart(self):
        self.kill()
        self.start()

    @contextmanager
    def paused(self):
        """It keeps its connections, and answers nothing."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    def keys(self):
        return sorted(key.decode() for key in self.client.scan_iter())


needs_redis = pytest.mark.skipif(not shutil.which(PROGRAM), reason="needs redis-server (apt install redis-server)")


@pytest.fixture(name="redis")
def redis_fixture(tmp_path_factory):
    """Ask for it before the fixtures that start servers, so that it outlives them."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server
