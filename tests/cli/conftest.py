import pytest


@pytest.fixture
def server(scripted):
    """One scripted server, for what depends on neither the era nor the transport."""
    return scripted("stdio")
