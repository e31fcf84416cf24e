import pytest

from tests.cli.driver import Command


@pytest.fixture
def mcpdial(tmp_path, servers):
    with Command(tmp_path) as command:
        yield command


@pytest.fixture
def server(scripted):
    """One scripted server, for what depends on neither the era nor the transport."""
    return scripted("stdio")
