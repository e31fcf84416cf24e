"""A provider that acts as Microsoft's documents and public reports say that Entra ID does."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from tests.auth.fakes import PROVIDER_METADATA, Provider, verified

TENANT = "aaaabbbb-0000-cccc-1111-dddd2222eeee"


class Certificate:
    def __init__(self, key):
        name, now = x509.Name.from_rfc4514_string("CN=app"), datetime.now(UTC)
        builder = x509.CertificateBuilder(name, name, key.public_key, 1, now, now + timedelta(days=1))
        signed = builder.sign(key.private_key, hashes.SHA256())
        self.pem = signed.public_bytes(serialization.Encoding.PEM).decode()
        self.der = signed.public_bytes(serialization.Encoding.DER)
        self.thumbprints = {
            name: base64.urlsafe_b64encode(hashlib.new(kind, self.der).digest()).decode().rstrip("=")
            for name, kind in [("x5t", "sha1"), ("x5t#S256", "sha256")]
        }


class Entra(Provider):
    """Only an administrator may consent. `name` is what servers call it."""

    def __init__(self, tenant=TENANT):
        super().__init__()
        self.name = f"{self.origin}/{tenant}/v2.0"
        self.issuer = self.name if tenant == TENANT else f"{self.origin}/{{tenantid}}/v2.0"
        self.token_path = f"/{tenant}/oauth2/v2.0/token"
        self.clients = {"app": {}}
        self.metadata = {
            "authorization_endpoint": f"{self.origin}/authorize",
            "token_endpoint": self.origin + self.token_path,
            "token_endpoint_auth_methods_supported": ["client_secret_post", "private_key_jwt", "client_secret_basic"],
            "scopes_supported": ["openid", "profile", "email", "offline_access"],
            "cloud_instance_name": "microsoftonline.com",
        }
        self.routes = {
            f"/{tenant}/v2.0/.well-known/openid-configuration": self.routes[PROVIDER_METADATA],
            "/authorize": self.authorize,
            self.token_path: self.token,
        }

    def authorize(self, request, iss=None):
        if request.fields.get("prompt") == "consent":
            return super().authorize(request, iss=iss, error="access_denied", error_description="AADSTS90095")
        if "resource" in request.fields:
            return super().authorize(request, iss=iss, error="invalid_target", error_description="AADSTS9010010")
        return super().authorize(request, iss=iss)

    def token(self, request):
        form = request.fields
        if "client_assertion" in form:
            client = self.clients[form["client_id"]]
            header, claims, _ = verified(form["client_assertion"], client["key"])
            assert claims["nbf"] <= claims["iat"] < claims["exp"] <= claims["nbf"] + 600
            if not header.items() & client["certificate"].thumbprints.items():
                return 401, {"error": "invalid_client", "error_description": "AADSTS700027: No such certificate"}
        status, answer = super().token(request)
        if status == 200 and form["grant_type"] == "refresh_token" and "scope" not in form:
            self.access_tokens[answer["access_token"]]["resource"] = "another API"
        return status, answer
