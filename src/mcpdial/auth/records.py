"""The documents that servers send, and the login that is made from them. Field names are the wire's."""

import re
import time
from typing import Any

from msgspec import Struct


class ResourceMetadata(Struct):
    """Protected resource metadata (RFC 9728)."""

    resource: str
    authorization_servers: list[str] = []
    scopes_supported: list[str] = []
    dpop_signing_alg_values_supported: list[str] = []
    dpop_bound_access_tokens_required: bool = False


class ProviderMetadata(Struct, omit_defaults=True):
    """Authorization server metadata (RFC 8414)."""

    issuer: str
    token_endpoint: str
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    revocation_endpoint: str | None = None
    scopes_supported: list[str] = []
    grant_types_supported: list[str] = []
    code_challenge_methods_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = []
    dpop_signing_alg_values_supported: list[str] = []
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False
    cloud_instance_name: str | None = None
    """Only Microsoft Entra ID has this."""

    @property
    def is_entra(self) -> bool:
        """The path is the same in each of Microsoft's clouds, and in metadata that a server has written for it."""
        return self.cloud_instance_name is not None or self.token_endpoint.endswith("/oauth2/v2.0/token")

    def is_issuer(self, name: str) -> bool:
        """Entra's issuer for many tenants is a template, which a redirect can only name with a tenant filled in."""
        pattern = re.escape(self.issuer).replace(re.escape("/{tenantid}/"), "/[0-9a-f-]{36}/")
        return name == self.issuer or bool(re.fullmatch(pattern, name))


class Registration(Struct, omit_defaults=True):
    """Who the client is to one provider (RFC 7591)."""

    client_id: str
    client_secret: str | None = None
    token_endpoint_auth_method: str | None = None
    registered_as: dict[str, Any] | None = None
    """What mcpdial asked to have registered. None if the client is not to be used for another login."""

    def __repr__(self) -> str:
        return f"<Registration {self.client_id}>"


class Login(Struct, omit_defaults=True):
    """One provider's tokens for one resource, and what renews them. Without a token, it says what to ask for."""

    provider: ProviderMetadata
    resource: str
    scopes: list[str] = []
    """Those that were asked for, or if none were, those that were granted."""
    client: Registration | None = None
    """None for the client that the user configured, whose secret is never stored."""
    dpop_key: dict[str, str] | None = None
    scheme: str = "Bearer"
    access_token: str = ""
    refresh_token: str | None = None
    renew_at: float | None = None
    expires_at: float | None = None

    def __repr__(self) -> str:
        return f"<Login {self.provider.issuer}>"

    @property
    def identity(self) -> tuple[str, str]:
        return self.provider.issuer, self.resource

    @property
    def secrets(self) -> list[str]:
        key = [value for name, value in (self.dpop_key or {}).items() if name in ("d", "p", "q", "dp", "dq", "qi")]
        texts = [self.access_token, self.refresh_token, self.client and self.client.client_secret, *key]
        return [text for text in texts if text]

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and time.time() >= self.expires_at

    def supersedes(self, other: "Login | None") -> bool:
        """Whether this has a live token that the other lacks."""
        is_same = other is not None and (self.access_token, self.expires_at) == (other.access_token, other.expires_at)
        return not (is_same or self.is_expired)
