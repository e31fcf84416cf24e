"""What differs between the ways of getting a token. `TokenManager` does the rest."""

from abc import abstractmethod
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from yarl import URL

from ..errors import AuthError, Option
from ..transports.auth import Auth, AuthContext
from .context import auth_error
from .records import Login
from .repository import LoginRepository
from .settings import GrantSettings, same_issuer
from .tokens import TokenEndpoint


@dataclass(frozen=True, kw_only=True, repr=False)
class Grant(GrantSettings, Auth):
    """A way to get and renew tokens."""

    @abstractmethod
    def repository(self, context: AuthContext, url: str) -> LoginRepository: ...

    @abstractmethod
    async def obtain(self, endpoint: TokenEndpoint, wanted: Login) -> Login:
        """Get a first token for the wanted login."""

    @abstractmethod
    async def renew(self, endpoint: TokenEndpoint, login: Login) -> Login | AuthError:
        """Get the next token with nobody's help, or return why only a new login will do."""

    def may_obtain(self, *, may_prompt: bool) -> bool:
        return True

    def obtaining(self, context: AuthContext, repository: LoginRepository) -> AbstractAsyncContextManager[None]:
        """Held around `obtain`, so that clients which share a store get one token between them."""
        return repository.locked("login")

    @property
    def has_secrets(self) -> bool:
        return bool(self.client_secret or self.private_key)

    @property
    def own_hosts(self) -> set[str]:
        """The hosts that the user has named."""
        return {*self.trusted_hosts, URL(self.issuer or "").host or ""}

    def accepts(self, login: Login) -> bool:
        """Whether a stored login is one that these settings could have made."""
        if self.resource not in (None, login.resource) or (self.dpop and login.scheme != "DPoP"):
            return False
        return same_issuer(self.issuer, login.provider.issuer) if self.issuer else not self.has_secrets

    def check_issuer(self, context: AuthContext, issuer: str, earlier: str | None) -> None:
        """Raise unless the user's credentials may go to the issuer that the server has named."""
        if self.issuer:
            if not same_issuer(self.issuer, issuer):
                text = f"the issuer {self.issuer} has no metadata that says where its endpoints are."
                raise auth_error(context, text)
        elif self.has_secrets or (self.client_id and earlier not in (None, issuer)):
            problem = "Credentials go only to their own issuer"
            if not self.has_secrets:
                problem = f"The client {self.client_id!r} was used with {earlier}"
            text = f"the server takes tokens from {issuer}. {problem}, so none were sent."
            option = Option("issuer", context.secrets.quote(issuer))
            raise auth_error(context, text, "If they are from this one, pass ", option, ".")
