"""A person's login: the authorization code flow, from registering the client to refreshing the token."""

import asyncio
import math
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass

from msgspec.structs import replace
from yarl import URL

from ..errors import AuthError, ConfigError, Option
from ..transports.auth import AuthContext, Authorizer
from ..transports.targets import Http
from .context import auth_error
from .discovery import SLASH_HINT
from .grant import Grant
from .manager import TokenManager
from .records import Login, ProviderMetadata, Registration
from .redirects import Redirect, browser_redirect, user_redirect
from .registration import earlier_port, register
from .repository import LoginRepository
from .settings import checked_url, same_issuer
from .signing import DpopSigner, digest
from .stores import FileStore, Store
from .tokens import WRONG_CLIENT, Refusal, TokenEndpoint, refusal


@dataclass(frozen=True, kw_only=True, repr=False)
class OAuth(Grant):
    """Logs a person in with a browser when the server asks for it, and keeps the login. Needs no arguments."""

    store: Store | None = None
    """By default, a `FileStore` in the user's data folder."""
    account: str = ""
    """A label that keeps several logins to one server apart."""
    interactive: bool = True
    """If false, a stored login is used and refreshed, and the need for a new one is an `AuthError`."""
    login_timeout: float = 300
    assume_pkce: bool = False
    """Log in although the provider's metadata does not mention PKCE."""
    offline_access: bool = True
    """Ask for that scope if the provider lists it. Many give no refresh token otherwise."""
    client_name: str = "mcpdial"
    client_metadata_url: str | None = None
    """Your client ID metadata document, used as the client's id with providers that support those."""
    redirect_uri: str | None = None
    redirect: Callable[[str], str | Awaitable[str]] | None = None
    """In place of the browser: sends the person to the given URL, and returns the URL that they came back to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.store is not None and not isinstance(self.store, Store):
            raise ConfigError("store must be a mcpdial.auth.Store, such as FileStore(folder).")
        if not isinstance(self.account, str):
            raise ConfigError(f"account must be text, not {type(self.account).__name__}.")
        if not (isinstance(self.login_timeout, int | float) and 0 < self.login_timeout < math.inf):
            raise ConfigError("login_timeout must be a positive number of seconds.")
        if self.client_metadata_url is not None:
            url = checked_url(self.client_metadata_url, "client_metadata_url")
            if url.scheme != "https" or url.path == "/":
                raise ConfigError("client_metadata_url must be an https:// URL with a path.")
        if self.redirect_uri is not None:
            url = checked_url(self.redirect_uri, "redirect_uri")
            if self.redirect is None and url.scheme != "http":
                error = ConfigError("mcpdial can listen only at an http:// redirect_uri on loopback.")
                raise error.with_hint("Pass ", Option("redirect", in_python="redirect="), " too.")
        if self.redirect is not None and not (callable(self.redirect) and self.redirect_uri):
            raise ConfigError("redirect must be a function, and needs the redirect_uri that people come back to.")
        if self.redirect is not None and self.store is None:
            raise ConfigError(
                "redirect needs an explicit store, so that one user's login never serves another. "
                "Pass store=MemoryStore(), or a shared store and an account for each user."
            )

    def bind(self, target: Http, context: AuthContext) -> Authorizer:
        return TokenManager(self, target, context)

    def repository(self, context: AuthContext, url: str) -> LoginRepository:
        store = FileStore() if self.store is None else self.store
        return LoginRepository(context, store, url, self.client_id, self.account)

    def may_obtain(self, *, may_prompt: bool) -> bool:
        return self.interactive and may_prompt

    @asynccontextmanager
    async def obtaining(self, context: AuthContext, repository: LoginRepository) -> AsyncIterator[None]:
        # One browser window serves every program. In a web application, an abandoned login must not block the next.
        with context.paused():
            async with nullcontext() if self.redirect else repository.locked("login", self.login_timeout):
                yield

    async def renew(self, endpoint: TokenEndpoint, login: Login) -> Login | AuthError:
        if login.refresh_token is None:
            return auth_error(endpoint.context, "the provider gave no refresh token.")
        try:
            return await self._refresh(endpoint, login, login.refresh_token)
        except Refusal as error:
            if error.code in WRONG_CLIENT and self.client_id:  # a new login would fail in the same way
                raise
            return error

    async def _refresh(self, endpoint: TokenEndpoint, login: Login, token: str) -> Login:
        """Without `scope` a refresh should get what was granted, and some providers refuse that parameter.

        But an Entra refresh token serves many APIs, and only a scope such as api://app/read says which one is meant.
        """
        grant, scope = {"grant_type": "refresh_token", "refresh_token": token}, " ".join(self._scopes(login))
        if not scope:
            return await endpoint.redeem(login, grant)
        scoped, names_api = grant | {"scope": scope}, login.provider.is_entra or "/" in scope
        first, second = (scoped, grant) if names_api else (grant, scoped)
        try:
            return await endpoint.redeem(login, first)
        except Refusal as error:
            # Entra, which its error codes show even behind a proxy, would go on to give a token for another API.
            if error.code not in ("invalid_request", "invalid_scope") or (names_api and "AADSTS" in str(error)):
                raise
        return await endpoint.redeem(login, second)

    async def obtain(self, endpoint: TokenEndpoint, wanted: Login) -> Login:
        provider, context = wanted.provider, endpoint.context
        if provider.authorization_endpoint is None:
            machine = Option("client_credentials", in_python="ClientCredentials")
            raise auth_error(context, f"{provider.issuer} has no authorization endpoint.", "It may want ", machine, ".")
        if "S256" not in provider.code_challenge_methods_supported and not self.assume_pkce:
            text = f"{provider.issuer} does not say that it supports PKCE with S256, without which a login is not safe."
            raise auth_error(context, text, "If you know that it does, pass ", Option("assume_pkce", True), ".")
        page = endpoint.network.parse(provider.authorization_endpoint)
        await endpoint.network.check_address(page, URL(provider.issuer))
        with self._redirect(context, wanted) as redirect:
            if self.client_id:
                return await self._log_in(endpoint, wanted, page, redirect)
            if self.client_metadata_url and provider.client_id_metadata_document_supported:
                wanted = replace(wanted, client=Registration(self.client_metadata_url))
                return await self._log_in(endpoint, wanted, page, redirect)

            async def register_and_log_in(login: Login) -> Login:
                client = await register(endpoint, login, self.client_name, redirect.uri, self._scopes(login))
                return await self._log_in(endpoint, replace(login, client=client), page, redirect)

            try:
                return await register_and_log_in(wanted)
            except Refusal as error:
                if error.code != "invalid_client":
                    raise
            return await register_and_log_in(replace(wanted, client=None))  # the provider has forgotten the client

    def _redirect(self, context: AuthContext, wanted: Login) -> AbstractContextManager[Redirect]:
        if self.redirect and self.redirect_uri:
            return nullcontext(user_redirect(context, self.redirect_uri, self.redirect, self.login_timeout))
        return browser_redirect(context, self.redirect_uri, earlier_port(wanted.client))

    async def _log_in(self, endpoint: TokenEndpoint, wanted: Login, page: URL, redirect: Redirect) -> Login:
        context, state, verifier = endpoint.context, secrets.token_urlsafe(32), secrets.token_urlsafe(48)
        url = page.update_query(self._query(wanted, redirect.uri, state, verifier))
        try:
            with context.paused():
                async with asyncio.timeout(self.login_timeout):
                    answer = await redirect.visit(str(url), state)
        except TimeoutError:
            error = auth_error(context, f"nobody finished the login within {self.login_timeout:g} s.")
            error.with_hint(Option("login_timeout"), " sets that.")
            hint = "If the provider's page complained about the resource or an audience, see "
            raise error.with_hint(hint, Option("send_resource"), " and ", Option("params"), ".") from None
        self._check_sender(context, wanted.provider, answer)
        if "error" in answer:
            raise refusal(context, f"{wanted.provider.issuer} refused the login", answer)
        if not answer.get("code"):
            raise auth_error(context, f"{wanted.provider.issuer} redirected with neither a code nor an error.")
        grant = {"grant_type": "authorization_code", "code": answer["code"], "code_verifier": verifier}
        return await endpoint.redeem(wanted, grant | {"redirect_uri": redirect.uri})

    def _query(self, wanted: Login, redirect_uri: str, state: str, verifier: str) -> dict[str, str]:
        query = {
            "response_type": "code",
            "client_id": wanted.client.client_id if wanted.client else self.client_id or "",
            "redirect_uri": redirect_uri,
            "state": state,
            "code_challenge": digest(verifier),
            "code_challenge_method": "S256",
        }
        if scopes := self._scopes(wanted):
            query["scope"] = " ".join(scopes)
        # OpenID Connect ignores that scope without the prompt. Entra does not, and would set aside an admin's consent.
        if self.offline_access and "offline_access" in scopes and not wanted.provider.is_entra:
            query["prompt"] = "consent"
        if self.send_resource:
            query["resource"] = wanted.resource
        if wanted.dpop_key is not None:
            query["dpop_jkt"] = DpopSigner(wanted.dpop_key).thumbprint
        return {**query, **self.params}

    def _scopes(self, wanted: Login) -> list[str]:
        """The scopes to ask for. `offline_access` is not added alone, as it would displace the provider's defaults."""
        if self.offline_access and wanted.scopes and "offline_access" in wanted.provider.scopes_supported:
            return list(dict.fromkeys([*wanted.scopes, "offline_access"]))
        return wanted.scopes

    def _check_sender(self, context: AuthContext, provider: ProviderMetadata, answer: Mapping[str, str]) -> None:
        """RFC 9207. Nothing else in an answer from the wrong issuer may be used, or even shown."""
        sender = answer.get("iss")
        if sender is None:
            if provider.authorization_response_iss_parameter_supported:
                raise auth_error(context, f"the redirect lacks the iss parameter that {provider.issuer} promises.")
        elif not provider.is_issuer(sender):
            is_near = same_issuer(sender, provider.issuer)
            if not (is_near and self.ignore_issuer_slash):
                text = f"the redirect came from the issuer {sender[:200]!r}, not from {provider.issuer!r}."
                raise auth_error(context, text, *(SLASH_HINT if is_near else ()))
