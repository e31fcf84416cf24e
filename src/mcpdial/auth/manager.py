"""Keeps one connection supplied with a token: presents it, renews it, and answers the server's challenges.

A request with a live token takes no lock. Whatever changes the token takes `_lock`, which keeps out this
connection's other tasks, and then the repository's lock, which keeps out other clients and processes.
"""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from copy import copy

from aiohttp import ClientResponse
from msgspec.structs import replace
from yarl import URL

from .._logs import logger
from .._runtime.cancellation import uninterrupted
from ..errors import AuthError, McpError, Option
from ..transports.auth import REFUSALS, AuthContext, Authorizer
from ..transports.targets import Http
from .challenge import Challenge, parse_challenge
from .context import auth_error, with_cause
from .discovery import default_provider, discover
from .grant import Grant
from .network import Network
from .records import Login, ProviderMetadata, ResourceMetadata
from .signing import DpopSigner, new_dpop_key
from .tokens import AUDIENCE, TokenEndpoint, nonce_of

# For one request.
MAX_RESENDS, MAX_STEP_UPS = 10, 2
# After a failed renewal, and after a new login that the server would not take.
RENEW_AGAIN_AFTER, LOGIN_AGAIN_AFTER = 10.0, 60.0
# One call may be several requests, and a person who has said no must not be asked for each.
SHARE_FAILURE_FOR = 2.0
# How long a caller with a live token waits for the next one.
EARLY_RENEWAL_WAIT = 3.0


class TokenManager(Authorizer):
    """Gets, presents and renews a token. With `force_login` it logs in anew, whether or not the server asks."""

    def __init__(self, grant: Grant, target: Http, context: AuthContext, *, force_login: bool = False) -> None:
        self._grant = grant
        self._context = context
        self._force_login = force_login
        self._network = Network(target, context, grant.own_hosts)
        self._endpoint = TokenEndpoint(self._network, grant)
        self._repository = grant.repository(context, target.url)
        self._lock = asyncio.Lock()
        self._is_loaded = force_login
        self._login: Login | None = None
        self._headers: dict[str, str] = {}
        self._dpop: DpopSigner | None = None
        self._nonce: str | None = None
        self._check_at = 0.0
        """When the token is next to be loaded or renewed."""
        self._renewal: asyncio.Task[None] | None = None
        self._unrenewable: dict[str, AuthError] = {}
        """The access token of a stored login that cannot be renewed, and why."""
        self._unconfirmed_until = 0.0
        """Set from a new login until the server takes its token."""
        self._failure: tuple[Challenge, AuthError] | None = None
        self._share_failure_until = 0.0

    # Presenting the token.

    async def headers(self, method: str, url: URL) -> Mapping[str, str]:
        if time.time() >= self._check_at:
            await self._load_or_renew()
        if self._dpop is None or self._login is None:
            return self._headers
        return {**self._headers, "DPoP": self._dpop.proof(method, url, self._nonce, self._login.access_token)}

    async def credential(self) -> str | None:
        """After a refusal it looks in the store, where a login may have been put since."""
        if self._failure is not None and not self._lock.locked():
            async with self._lock:
                if (stored := await self._latest()) and stored.supersedes(self._login):
                    self._use(stored)
        if time.time() >= self._check_at:
            await self._load_or_renew()
        return self._headers.get("Authorization")

    def _use(self, login: Login | None) -> None:
        self._dpop = DpopSigner(login.dpop_key) if login and login.dpop_key and login.scheme == "DPoP" else None
        self._login, self._check_at, self._failure = login, (login and login.renew_at) or math.inf, None
        self._headers = {"Authorization": f"{login.scheme} {login.access_token}"} if login else {}
        for secret in login.secrets if login else ():
            self._context.secrets.add(secret)

    async def _latest(self) -> Login | None:
        return next(filter(self._grant.accepts, await self._repository.load()), None)

    async def _find(self, like: Login) -> Login | None:
        login = await self._repository.find(like)
        return login if login and self._grant.accepts(login) else None

    # Renewing it.

    async def _load_or_renew(self) -> None:
        if not self._is_loaded:
            async with self._lock:
                if not self._is_loaded:
                    self._use(await self._latest())
                    self._is_loaded = True
        if self._login is not None and time.time() >= self._check_at:
            is_expired = self._login.is_expired
            if self._renewal is None or self._renewal.done():
                self._renewal = self._context.spawn(self._renew_in_time(self._login))
            elif not is_expired:
                return
            # One caller waits even with a live token, or a short program could end before the new one is saved.
            await asyncio.wait([self._renewal], timeout=None if is_expired else EARLY_RENEWAL_WAIT)

    async def _renew_in_time(self, login: Login) -> None:
        """If this fails the old token goes out, and the server's challenge brings the error to a caller."""
        try:
            async with self._lock:
                if self._login is login:
                    await self._renew(login)
        except McpError as error:
            logger.warning("Could not renew a token: %s", error)
        if self._login is login:
            self._check_at = time.time() + RENEW_AGAIN_AFTER

    async def _renew(self, like: Login, *, may_request: bool = True) -> str | None:
        """Take over a newer token from the store, or else ask for one. Returns "shared", "renewed" or None."""
        async with self._repository.locked():
            stored = await self._find(like)
            if stored is None:  # the user has logged out
                self._use(None)
                return None
            if stored.supersedes(self._login):
                self._use(stored)
                return "shared"
            if not may_request or stored.access_token in self._unrenewable:
                return None
            # Once a refresh token has been sent, the answer holds the only good one.
            work = self._request_renewal(replace(stored, provider=like.provider))
            return await (uninterrupted(work) if stored.refresh_token else work)

    async def _request_renewal(self, stored: Login) -> str | None:
        outcome = await self._grant.renew(self._endpoint, stored)
        if isinstance(outcome, AuthError):
            logger.info("A login cannot be renewed: %s", outcome)
            self._unrenewable = {stored.access_token: outcome}
            return None
        await self._save_and_use(outcome)
        return "renewed"

    async def _save_and_use(self, login: Login) -> None:
        try:
            await self._repository.save(login)
        except AuthError:
            # Other programs need the token too, and an early renewal is another try at saving.
            login = replace(login, renew_at=time.time() + RENEW_AGAIN_AFTER)
            raise
        finally:
            self._use(login)

    # Answering challenges.

    def is_challenge(self, response: ClientResponse) -> bool:
        if self._dpop is not None and "DPoP-Nonce" in response.headers:
            self._nonce = nonce_of(response.headers)
        if self._unconfirmed_until and response.status != 401 and self._is_current(response):
            self._unconfirmed_until = 0
        return response.status in REFUSALS or (self._force_login and response.status < 500)

    def _is_current(self, response: ClientResponse) -> bool:
        """Whether the request had the token that is in use now, if there is one."""
        return self._headers.get("Authorization") in (None, response.request_info.headers.get("Authorization"))

    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        challenge = parse_challenge(", ".join(response.headers.getall("WWW-Authenticate", ())))
        if len(tried) >= MAX_RESENDS or not (response.status == 401 or challenge.lacks_scope or self._force_login):
            return False
        if "use_dpop_nonce" in challenge.errors and self._dpop is not None:
            tried.append("nonce")
            return True
        earlier = self._failure
        async with self._lock:
            if not self._is_current(response):
                tried.append("shared")
                return True
            # Those who waited for a login share its failure, rather than each open a browser.
            is_shared = self._failure is not earlier or time.monotonic() < self._share_failure_until
            if is_shared and self._failure is not None and self._failure[0] == challenge:
                raise copy(self._failure[1])
            may_obtain = self._grant.may_obtain(may_prompt=may_prompt)
            try:
                tried.append(await self._meet_challenge(challenge, response.status, tried, may_obtain))
            except AuthError as error:
                if may_prompt:
                    self._failure = (challenge, copy(error))
                raise
            return True

    async def _meet_challenge(self, challenge: Challenge, status: int, tried: list[str], may_obtain: bool) -> str:
        """Get a token that meets the challenge, or raise. Returns the step taken, for `tried`."""
        if time.monotonic() < self._unconfirmed_until and not challenge.lacks_scope:
            error = self._refused(challenge, status, "refuses the token that its provider has just issued")
            raise error.with_hint("If the provider needs an audience, pass ", AUDIENCE, ".")
        if not may_obtain and await self._latest() is None:
            raise self._needs_login(challenge, status)
        wanted = await self._plan_login(challenge, status)
        known = await self._find(wanted)
        if known is not None and (challenge.lacks_scope or self._grant.scopes is None):
            wanted.scopes = list(dict.fromkeys([*known.scopes, *wanted.scopes]))
        if known is not None and not self._force_login:
            if not challenge.lacks_scope:
                if outcome := await self._renew(wanted, may_request="renewed" not in tried):
                    return outcome
            elif known.supersedes(self._login):
                self._use(known)
                return "shared"
            elif set(wanted.scopes) <= set(known.scopes) or tried.count("step-up") >= MAX_STEP_UPS:
                hint = "Asking for it did not help: the account may not be allowed it. If that changes, log in again."
                raise self._refused(challenge, status, _wants(challenge)).with_hint(hint)
        if not may_obtain:
            raise self._needs_login(challenge, status, wanted.scopes if challenge.lacks_scope else ())
        await self._obtain(wanted, known)
        return "step-up" if known and challenge.lacks_scope else "login"

    async def _obtain(self, wanted: Login, known: Login | None) -> None:
        async with nullcontext() if self._force_login else self._grant.obtaining(self._context, self._repository):
            other = None if self._force_login else await self._find(wanted)
            if other is not None and other.supersedes(known):
                self._use(other)
                return
            wanted.client = await self._repository.take_client(wanted)
            try:
                login = await self._grant.obtain(self._endpoint, wanted)
            except AuthError:
                self._share_failure_until = time.monotonic() + SHARE_FAILURE_FOR
                raise
            async with self._repository.locked():
                await self._repository.load()
                await uninterrupted(self._save_and_use(login))
        self._force_login, self._unconfirmed_until = False, time.monotonic() + LOGIN_AGAIN_AFTER

    async def _plan_login(self, challenge: Challenge, status: int) -> Login:
        """The login to ask for, still without a token. It is planned anew, since a server may change its provider."""
        grant, latest = self._grant, await self._latest()
        known_issuer = latest.provider.issuer if latest else None
        resource, provider = await discover(self._network, grant, challenge, known_issuer)
        if provider is None and status not in REFUSALS:
            raise auth_error(self._context, f"the server asks for no login (HTTP {status}), and has no OAuth metadata.")
        provider = provider or default_provider(self._network.server)
        grant.check_issuer(self._context, provider.issuer, known_issuer)
        scopes = challenge.scopes or resource.scopes_supported
        if grant.scopes is not None:
            scopes = list(dict.fromkeys([*grant.scopes, *(challenge.scopes if challenge.lacks_scope else ())]))
        key = self._dpop_key(challenge, resource, provider)
        return Login(provider, grant.resource or resource.resource, scopes, dpop_key=key)

    def _dpop_key(
        self, challenge: Challenge, resource: ResourceMetadata, provider: ProviderMetadata
    ) -> dict[str, str] | None:
        is_required = resource.dpop_bound_access_tokens_required or challenge.schemes == {"dpop"}
        if not (is_required if self._grant.dpop is None else self._grant.dpop):
            return None
        accepted = resource.dpop_signing_alg_values_supported, provider.dpop_signing_alg_values_supported
        if key := new_dpop_key(*accepted):
            return key
        text = "no DPoP algorithm suits mcpdial, the server ({}) and its provider ({}).".format(*accepted)
        raise auth_error(self._context, text)

    def _needs_login(self, challenge: Challenge, status: int, scopes: Sequence[str] = ()) -> AuthError:
        error = self._refused(challenge, status, _wants(challenge))
        scope = self._context.secrets.quote(" ".join(scopes))
        how = (" (with ", Option("scopes", scope, f"OAuth(scopes={scope!r})"), ")") if scopes else ()
        error.with_hint("No stored login will do, and none may be started here.")
        error.with_hint("Log in with ", Option("login_command", in_python="mcpdial.auth.login()"), *how, ".")
        error.with_hint("Or give a token with ", Option("header", in_python="Bearer(token)"), ".")
        cause = self._unrenewable.get(self._login.access_token) if self._login else None
        return with_cause(self._context, error, cause) if cause else error

    def _refused(self, challenge: Challenge, status: int, what: str) -> AuthError:
        said = ": ".join(filter(None, [f"HTTP {status}", *sorted(challenge.errors), challenge.description]))
        text = f"the server {what} ({self._context.secrets.quote(said, 300)})."
        return auth_error(self._context, text, status=status)

    async def aclose(self) -> None:
        if self._renewal is not None:
            self._renewal.cancel()
        async with self._lock:  # a refresh that is under way saves its token first
            try:
                await self._repository.flush()
            except AuthError as error:
                logger.warning("The latest token is lost, so the next program may have to log in: %s", error)


def _wants(challenge: Challenge) -> str:
    if not challenge.lacks_scope:
        return "wants a login"
    return f"wants the scope {' '.join(challenge.scopes)!r}" if challenge.scopes else "wants more scopes"
