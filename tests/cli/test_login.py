from contextlib import closing

import pytest

from tests.auth.world import Protected, Provider, approve, get


@pytest.fixture
def provider(servers):
    return servers.enter_context(closing(Provider()))


@pytest.fixture
def url(servers, provider):
    return servers.enter_context(closing(Protected(provider))).url


def log_in(mcpdial, *words, **streams):
    process = mcpdial.start("login", *words, **streams)
    get(approve(next(line for line in process.stderr if b"/authorize?" in line).decode().strip()))
    return mcpdial.finish(process)


def stored(mcpdial):
    return list((mcpdial.home / "data").rglob("*.json"))


def test_later_commands_use_the_login(mcpdial, provider, url):
    assert "`mcpdial login`" in mcpdial("list", url, status=5).err
    assert not provider.seen("/register")
    assert log_in(mcpdial, url).out == f"Logged in to {url}.\n"
    run = mcpdial("call", url, "echo", "--trace")
    assert run.out.removeprefix("Bearer ") in provider.access_tokens and "access-" not in run.err
    mcpdial.configure("own.json", crm={"url": url})
    mcpdial("servers", "--ping", "--config", "own.json")
    assert mcpdial("logout", "crm", "--config", "own.json").out == f"Logged out of {url}.\n"
    mcpdial("list", url, status=5)
    assert mcpdial("logout", url, "--json").json["hadLogin"] is False


def test_a_registered_client_needs_no_option_later(mcpdial, provider, url):
    provider.clients["mine"] = {"secret": "s3cret"}
    (secret := mcpdial.home / "secret").write_text("s3cret\n")
    with secret.open() as stdin:
        client = ("--client-id", "mine", "--client-secret", "-", "--issuer", provider.issuer)
        log_in(mcpdial, url, *client, "--scope", "files", "--param", "audience=api", stdin=stdin)
    provider.access_tokens.clear()
    mcpdial("call", url, "echo")
    assert provider.grants() == ["authorization_code", "refresh_token"]
    assert "`mcpdial login` (with --scope '" in mcpdial("call", url, "admin", "--no-validate", status=5).err
    log_in(mcpdial, url, "--scope", "admin")
    asked = provider.seen("/authorize")[-1].fields
    assert (asked["client_id"], asked["scope"], asked["audience"]) == ("mine", "admin", "api")
    assert {each.stat().st_mode & 0o777 for each in stored(mcpdial)} == {0o600}
    mcpdial("logout", url)
    assert stored(mcpdial) == []


def test_a_new_client_leaves_no_old_login_behind(mcpdial, provider, url):
    provider.clients["mine"] = {}
    log_in(mcpdial, url)
    log_in(mcpdial, url, "--client-id", "mine")
    mcpdial("logout", url)
    assert stored(mcpdial) == []


def test_damaged_options_are_reported_and_kept(mcpdial, url):
    log_in(mcpdial, url, "--scope", "files")
    (file,) = [each for each in stored(mcpdial) if each.name.startswith("options-")]
    file.write_text("{")
    assert f"{file} is damaged" in mcpdial("list", url, status=5).err
    assert file.read_text() == "{"


def test_a_given_token_wins_over_the_login(mcpdial, provider, url):
    log_in(mcpdial, url)
    provider.access_tokens["given"] = {"expires": float("inf")}
    assert mcpdial("call", url, "echo", "-H", "Authorization: Bearer given").out == "Bearer given"
    assert "Http(" not in mcpdial("list", url, "-H", "Authorization: Bearer wrong", status=5).err


def test_advice_names_options(mcpdial, provider, url):
    assert "--timeout sets that" in mcpdial("login", url, "--timeout", "0.2", status=5).err
    del provider.metadata["registration_endpoint"]
    assert "--client-id" in mcpdial("login", url, status=5).err


def test_the_address_can_be_pasted(mcpdial, url):
    screen = mcpdial.terminal("login", url).answer("paste its address here.", "")
    page = next(line.strip() for line in screen.lines if "/authorize?" in line)
    screen.answer("", approve(page) + "\n").finish()
    mcpdial("list", url)


def test_a_login_can_be_traced(mcpdial, url):
    run = log_in(mcpdial, url, "--trace")
    assert '"result"' in run.err and "access-" not in run.err


def test_a_browser_does_not_write_to_stdout(mcpdial, url):
    mcpdial.env["BROWSER"] = "echo Opening %s"
    run = mcpdial("login", url, "--timeout", "1", status=5)
    assert run.out == "" and "Opening" in run.err


def test_no_secret_is_given(mcpdial, url):
    words = ("login", url, "--client-id", "mine", "--client-secret", "-")
    assert "got no secret" in mcpdial.terminal(*words).answer("Client secret: ", "\x04").finish(2).text
    assert "got no secret" in mcpdial(*words, stdin=b"", status=2).err
