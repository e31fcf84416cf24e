"""Ways to get a token with no person at hand. Their tokens stay in memory, since the next is cheap to get."""

from abc import abstractmethod
from dataclasses import dataclass, field

from msgspec.structs import replace
from yarl import URL

from ..errors import ConfigError
from ..transports.auth import AuthContext, Authorizer
from ..transports.targets import Http
from .context import TokenSource, auth_error, check_source, read_token
from .discovery import own_metadata, require_metadata
from .grant import Grant
from .manager import TokenManager
from .records import Login, Registration
from .repository import LoginRepository
from .settings import checked_url
from .stores import MemoryStore
from .tokens import TokenEndpoint

_JWT_BEARER = "urn:ietf:params:oauth:grant-type:jwt-bearer"
_TOKEN_TYPE = "urn:ietf:params:oauth:token-type:"


@dataclass(frozen=True, kw_only=True, repr=False)
class _MachineGrant(Grant):
    """A grant that gets each token with one request, and so has no use for a refresh token."""

    _store: MemoryStore = field(default_factory=MemoryStore, init=False, compare=False)

    @abstractmethod
    async def _form(self, endpoint: TokenEndpoint, wanted: Login) -> dict[str, str]: ...

    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        return TokenManager(self, target, context)

    def repository(self, context: AuthContext, url: str) -> LoginRepository:
        return LoginRepository(context, self._store, url, self.client_id, "")

    @property
    def has_secrets(self) -> bool:
        return True

    async def obtain(self, endpoint: TokenEndpoint, wanted: Login) -> Login:
        login = await endpoint.redeem(wanted, await self._form(endpoint, wanted) | _scope(wanted))
        return replace(login, refresh_token=None)

    async def renew(self, endpoint: TokenEndpoint, login: Login) -> Login:
        return await self.obtain(endpoint, login)


def _scope(wanted: Login) -> dict[str, str]:
    return {"scope": " ".join(wanted.scopes)} if wanted.scopes else {}


@dataclass(frozen=True, kw_only=True, repr=False)
class ClientCredentials(_MachineGrant):
    """A program that acts as itself. Give `issuer`, `client_id`, and `client_secret` or `private_key`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.client_secret or self.private_key):
            raise ConfigError("ClientCredentials needs a client_id, and its client_secret or private_key.")

    async def _form(self, endpoint: TokenEndpoint, wanted: Login) -> dict[str, str]:
        return {"grant_type": "client_credentials"}


@dataclass(frozen=True, kw_only=True, repr=False)
class WorkloadIdentity(_MachineGrant):
    """Trades a JWT from the platform, such as Kubernetes, for a token from `issuer`."""

    assertion: TokenSource
    """The JWT, the `Path` of a file that has it, or a function that returns it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_source(self.assertion, "assertion")

    async def _form(self, endpoint: TokenEndpoint, wanted: Login) -> dict[str, str]:
        assertion = await read_token(endpoint.context, self.assertion, "assertion")
        return {"grant_type": _JWT_BEARER, "assertion": assertion}


@dataclass(frozen=True, kw_only=True, repr=False)
class EnterpriseManaged(_MachineGrant):
    """Trades a user's single sign-on for a grant at the company's identity provider, and that for a token."""

    idp_issuer: str
    idp_client_id: str
    idp_client_secret: str | None = None
    subject_token: TokenSource
    """The user's ID token, the `Path` of a file that has it, or a function that returns it."""
    subject_token_type: str = "id_token"
    """Or "refresh_token", which is what a SAML sign-on leads to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._strip("idp_issuer", "idp_client_id", "idp_client_secret")
        checked_url(self.idp_issuer, "idp_issuer")
        check_source(self.subject_token, "subject_token")
        if self.subject_token_type not in ("id_token", "refresh_token"):
            raise ConfigError("subject_token_type must be 'id_token' or 'refresh_token'.")

    @property
    def own_hosts(self) -> set[str]:
        return {*super().own_hosts, URL(self.idp_issuer).host or ""}

    async def _form(self, endpoint: TokenEndpoint, wanted: Login) -> dict[str, str]:
        idp = own_metadata(endpoint.network, await require_metadata(endpoint.network, self.idp_issuer), self.idp_issuer)
        exchange = {
            "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
            "requested_token_type": f"{_TOKEN_TYPE}id-jag",
            "subject_token": await read_token(endpoint.context, self.subject_token, "subject_token"),
            "subject_token_type": _TOKEN_TYPE + self.subject_token_type,
            "audience": wanted.provider.issuer,
            "resource": wanted.resource,
            **_scope(wanted),
        }
        client = Registration(self.idp_client_id, self.idp_client_secret)
        answer = await endpoint.post(Login(idp, wanted.resource, client=client), exchange)
        # Any other kind of token is good for more than this one server, and must not be passed on.
        if answer.get("issued_token_type") != exchange["requested_token_type"]:
            raise auth_error(endpoint.context, f"{idp.issuer} did not issue an identity assertion grant (ID-JAG).")
        return {"grant_type": _JWT_BEARER, "assertion": answer["access_token"]}
