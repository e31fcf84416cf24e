import json
import os
import socket
import webbrowser
from contextlib import closing

import platformdirs
import pytest

from mcpdial.auth import login
from tests.auth.fakes import Person, Protected, Provider


@pytest.fixture(autouse=True)
def person(monkeypatch):
    person = Person()
    monkeypatch.setenv("BROWSER", "false")
    monkeypatch.setattr(webbrowser, "open", person)
    return person


@pytest.fixture(autouse=True)
def logins(monkeypatch, tmp_path):
    """The folder of the default store."""
    monkeypatch.setattr(platformdirs, "user_data_path", lambda name, **_: tmp_path / name)
    return tmp_path / "mcpdial" / "logins"


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_outside_names(monkeypatch):
    """The stored fixtures name a provider at auth.example, which a logout would look up."""
    resolve = socket.getaddrinfo

    def getaddrinfo(host, *args, **options):
        if str(host).endswith(".example"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return resolve(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)


@pytest.fixture
def site(servers):
    return lambda kind, *args, **options: servers.enter_context(closing(kind(*args, **options)))


@pytest.fixture
def provider(site):
    return site(Provider)


@pytest.fixture
def server(site, provider):
    return site(Protected, provider)


@pytest.fixture
def file(server, logins):
    """That of a new login to the server."""
    login(server.url)
    (file,) = logins.glob("*.json")
    return file


@pytest.fixture
def age(logins, provider):
    """Makes the stored token look as it will when its time is up, or nearly up."""

    def age(*, is_expired=True):
        (file,) = logins.glob("*.json")
        record = json.loads(file.read_text())
        record["logins"][0]["renew_at"] = 1
        if is_expired:
            record["logins"][0]["expires_at"] = 2
            provider.access_tokens.clear()
        file.write_text(json.dumps(record))

    return age
