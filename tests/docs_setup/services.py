from contextlib import closing, contextmanager

from tests.support import LEGACY
from tests.users.per_user_server import PerUserServer


@contextmanager
def setup():
    with closing(PerUserServer(LEGACY)) as crm:
        yield {"https://crm.example/mcp": crm.target}
        assert crm.crossings == []
