import re
from contextlib import closing
from types import SimpleNamespace

import pytest
from joserfc import jwk

from mcpdial import AuthError
from mcpdial._secrets import Secrets
from mcpdial.auth.context import with_cause
from mcpdial.auth.tokens import refusal
from mcpdial.cli.commands import login
from mcpdial.cli.failures import message_of
from tests.auth.entra import Certificate, Entra
from tests.auth.fakes import Protected, Provider, approve, get

LOGIN_FLAGS = {flag for each in login.command.params for flag in each.opts + each.secondary_opts}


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


def test_search_uses_a_login_and_stores_nothing_that_it_gave(mcpdial, url):
    mcpdial.configure("own.json", crm={"url": url})
    words = ("search", "echo", "--config", "own.json")
    assert "mcpdial login" in mcpdial(*words, status=1).err
    log_in(mcpdial, url)
    assert mcpdial(*words).out.startswith("crm echo(")
    mcpdial("logout", url)
    mcpdial(*words, status=1)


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


@pytest.mark.parametrize(
    ("code", "description", "flags"),
    [
        ("invalid_client", "No such certificate", ["--key-certificate"]),
        ("invalid_client", "", ["--client-id", "--auth-method", "--key-audience"]),
        ("invalid_request", "No audience", ["--param"]),
        ("invalid_target", "", ["--no-resource"]),
        ("invalid_scope", "", ["--scope", "--no-offline-access"]),
    ],
)
def test_a_refusal_names_flags_of_login_also_when_retold(code, description, flags):
    context = SimpleNamespace(name="server", secrets=Secrets())
    error = refusal(context, "refused", {"error": code, "error_description": description})
    assert set(flags) <= LOGIN_FLAGS
    for each in (error, error.inconclusive("Later."), with_cause(context, AuthError("No."), error)):
        assert re.findall(r"--[\w-]+", message_of(each)) == flags


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        (lambda provider: {"code_challenge_methods_supported": []}, "pass --assume-pkce."),
        (lambda provider: {"issuer": provider.issuer + "/"}, "pass --ignore-issuer-slash."),
        (lambda provider: {"issuer": provider.issuer + "/tenant"}, "pass --issuer 'http://"),
        (lambda provider: {"authorization_endpoint": None}, "give a token with --header."),
        (
            lambda provider: {"registration_endpoint": None, "client_id_metadata_document_supported": True},
            "pass --client-id and --redirect-uri. Or pass --client-metadata-url.",
        ),
    ],
)
def test_advice_on_a_provider_names_flags_of_login(mcpdial, provider, url, change, advice):
    provider.metadata.update(change(provider))
    message = mcpdial("login", url, status=5).err
    assert advice in message and set(re.findall(r"--[\w-]+", message)) <= LOGIN_FLAGS


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--client-secret", "s3cret"], "A --client-secret or a --private-key needs its --client-id."),
        (["--redirect-uri", "https://app.example/back"], "http:// --redirect-uri on loopback.\n"),
        (["--client-id", "a", "--private-key", "issuer"], "issuer: No such file"),
    ],
)
def test_mistaken_options_are_named_as_typed(mcpdial, url, words, message):
    assert message in mcpdial("login", url, *words, status=2).err


def test_offline_access_can_be_left_out_and_put_back(mcpdial, provider, url):
    provider.metadata["scopes_supported"] = ["offline_access"]
    for words in (["--scope", "files", "--no-offline-access"], [], ["--offline-access"]):
        log_in(mcpdial, url, *words)
    assert [each.fields["scope"] for each in provider.seen("/authorize")] == ["files", "files", "files offline_access"]


def test_a_secret_can_go_in_the_body(mcpdial, provider, url):
    provider.clients["mine"] = {"secret": "s3cret"}
    client = ("--client-id", "mine", "--client-secret", "s3cret", "--issuer", provider.issuer)
    log_in(mcpdial, url, *client, "--auth-method", "client_secret_post", "--dpop")
    assert mcpdial("call", url, "echo").out.startswith("DPoP ")
    assert mcpdial("logout", url, "--json").json["revoked"] is True
    assert {each.fields["client_secret"] for each in provider.seen("/token") + provider.seen("/revoke")} == {"s3cret"}
    assert not (provider.access_tokens or provider.refresh_tokens)


def test_a_certificate_serves_later_commands_and_may_be_gone_at_logout(mcpdial, servers):
    entra, key = servers.enter_context(closing(Entra())), jwk.generate_key("RSA", 2048)
    url, audience = servers.enter_context(closing(Protected(entra))).url, entra.metadata["token_endpoint"]
    entra.clients["app"] = {"key": key, "certificate": (certificate := Certificate(key)), "aud": audience}
    (key_file := mcpdial.home / "key.pem").write_bytes(key.as_pem(private=True))
    (certificate_file := mcpdial.home / "certificate.pem").write_text(certificate.pem)
    client = ("--client-id", "app", "--issuer", entra.issuer, "--assume-pkce", "--no-resource", "--scope", "use")
    proof = ("--private-key", str(key_file), "--key-certificate", str(certificate_file), "--key-audience", audience)
    log_in(mcpdial, url, *client, *proof, "--algorithm", "PS256", "--key-id", "k1")
    entra.access_tokens.clear()
    mcpdial("call", url, "echo")
    assert not any("PRIVATE" in each.read_text() for each in stored(mcpdial))
    key_file.unlink()
    assert str(key_file) in mcpdial("list", url, status=2).err
    mcpdial("logout", url)
    assert stored(mcpdial) == []


def test_logout_says_what_it_has_not_revoked(mcpdial, provider, url):
    log_in(mcpdial, url)
    assert mcpdial("logout", url, "--no-revoke").err == "" and not provider.seen("/revoke")
    log_in(mcpdial, url)
    provider.close()
    run = mcpdial("logout", url, "--json")
    assert (run.json["hadLogin"], run.json["revoked"], stored(mcpdial)) == (True, False, [])
    assert "has not revoked" in run.err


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
