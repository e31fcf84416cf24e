import os
import tempfile
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest import mock

from joserfc import jwk

from tests.auth.entra import TENANT, Certificate, Entra
from tests.auth.fakes import PROVIDER_METADATA, Person, Protected, Provider


@contextmanager
def setup():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        replacements = {"localhost:8765": "localhost:0", "/run/secrets": folder.as_posix()}

        def imitate(url, kind=Provider, *, named=None, said="", **client):
            provider = stack.enter_context(closing(kind()))
            server = stack.enter_context(closing(Protected(provider)))
            provider.clients["app"], replacements[url] = client, server.url
            if named:
                provider.issuer += said
                provider.routes[PROVIDER_METADATA + named.rstrip("/")] = provider.routes.pop(PROVIDER_METADATA)
                server.metadata["authorization_servers"] = [provider.origin + named]
            return provider

        entra, key = imitate("https://entra.example.com/mcp", Entra), jwk.generate_key("RSA", 2048)
        certificate = Certificate(key)
        entra.clients["daemon"] = {"key": key, "certificate": certificate, "aud": entra.metadata["token_endpoint"]}
        (folder / "key.pem").write_bytes(key.as_pem(private=True))
        (folder / "certificate.pem").write_text(certificate.pem)
        google = imitate("https://google.example.com/mcp", named="/", secret="s3cret")
        atlassian = imitate("https://mcp.atlassian.com/v1/mcp/authv2", named="/site")
        imitate("https://okta.example.com/mcp")
        imitate("https://auth0.example.com/mcp")
        imitate("https://keycloak.example.com/mcp", scope="mcp:tools").metadata["scopes_supported"] = ["offline_access"]
        del imitate("https://cognito.example.com/mcp").metadata["code_challenge_methods_supported"]
        path = "/login/oauth"
        github = imitate("https://api.githubcopilot.com/mcp/", named=path, said=path, secret="s3cret")
        variables = {"BROWSER": "false", "CLIENT_ID": "app", "CLIENT_SECRET": "s3cret", "TENANT_ID": TENANT}
        stack.enter_context(mock.patch.dict(os.environ, variables))
        stack.enter_context(mock.patch("webbrowser.open", Person()))
        stack.enter_context(mock.patch("platformdirs.user_data_path", return_value=folder))
        yield replacements | {
            "https://login.microsoftonline.com": entra.origin,
            "https://accounts.google.com": google.origin,
            "https://auth.atlassian.com": atlassian.origin,
            "https://github.com": github.origin,
        }
