from contextlib import closing, contextmanager

from tests.support import LEGACY
from tests.users.marking import Marking


@contextmanager
def setup():
    with closing(Marking(LEGACY)) as crm:
        yield {"https://crm.example/mcp": crm.target}
        assert crm.crossings == []
