import os
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

from joserfc import jwk

from tests.auth.fakes import Person, Protected, Provider

ASK_USER = "from tests.auth.fakes import approve; ask_user = lambda user, url: approve(url)"
ID_JAG = {"access_token": "a.b.c", "issued_token_type": "urn:ietf:params:oauth:token-type:id-jag"}


@contextmanager
def setup():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        provider, idp = stack.enter_context(closing(Provider())), stack.enter_context(closing(Provider()))
        server = stack.enter_context(closing(Protected(provider)))
        key = jwk.generate_key("EC", "P-256")
        (folder / "key.pem").write_bytes(key.as_pem(private=True))
        (folder / "jwt").write_text("a.b.c")
        provider.clients = {"reports": {"secret": "s3cret"}, "signer": {"key": key}}
        provider.assertions = {"a.b.c"}
        provider.access_tokens["given"] = {"expires": float("inf")}
        idp.routes["/token"] = (200, ID_JAG)
        variables = {"BROWSER": "false", "MCP_TOKEN": "given", "CLIENT_SECRET": "s3cret", "ID_TOKEN": "d.e.f"}
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(mock.patch("webbrowser.open", Person()))
        stack.enter_context(mock.patch("platformdirs.user_data_path", return_value=folder))
        yield {
            "https://example.com/mcp": server.url,
            "https://auth.example.com": provider.issuer,
            "https://sso.example.com": idp.issuer,
            "/run/secrets/key.pem": (folder / "key.pem").as_posix(),
            "/run/secrets/workload-jwt": (folder / "jwt").as_posix(),
            "from myapp import ask_user": ASK_USER,
        }
