"""The server as an OAuth resource server: bearer tokens (RFC 6750), and its metadata (RFC 9728)."""

import math
import re
import time
from collections.abc import Hashable, Iterable
from functools import partial
from time import monotonic
from urllib.parse import quote, urlsplit

from ..._logs import logger
from ..._wire import names
from ..._wire.codec import dump
from ..auth.verifier import MAX_TOKEN, InvalidTokenError, Verifier
from ..engine import ServerEngine
from ..errors import ProviderError, ScopeError, log_crash
from ..quota import Quota
from ..timeouts import Timeout
from ..users import User, has_scopes
from .asgi import RETRY_AFTER, Headers, HttpError

WELL_KNOWN = "/.well-known/oauth-protected-resource"
_BEARER = re.compile(rf"bearer +([!-~]{{1,{MAX_TOKEN}}}) *", re.IGNORECASE)
# Between two lines in the log about an outage.
LOG_PAUSE = 5


class BearerAuth:
    """Decides whom each HTTP request is from, before its body is read."""

    def __init__(self, engine: ServerEngine, verifier: Verifier) -> None:
        self._engine, self._verifier = engine, verifier
        # Not the standard place, at the host's root, which a mount or a proxy's route may not give to this server.
        url = urlsplit(engine.settings.url or "")
        address = f"{url.scheme}://{url.netloc}{url.path.rstrip('/')}{WELL_KNOWN}"
        self._metadata_url = quote(address, safe="%/:@[]!$&'()*+,;=") if verifier.issuer else ""
        self._waiting = Quota(math.inf, engine.limits.calls_per_caller)
        self._logged_at = -math.inf

    def metadata(self) -> bytes:
        if self._verifier.issuer is None:
            raise HttpError(404, "This server names no issuer to log in at")
        scopes = {"scopes_supported": self._verifier.scopes} if self._verifier.scopes else {}
        members = {"resource": self._engine.settings.url, "authorization_servers": [self._verifier.issuer]}
        name = self._engine.settings.info.get("title") or self._engine.settings.info["name"]
        return dump(members | scopes | {"bearer_methods_supported": ["header"], "resource_name": name})

    async def user_of(self, headers: dict[str, str], address: Hashable) -> User:
        required, given = self._verifier.scopes, headers.get("authorization", "")
        if (found := _BEARER.fullmatch(given)) is None:
            challenge = self._challenge(required, "invalid_token" if given[:6].lower() == "bearer" else "")
            raise HttpError(401, "This server needs a bearer token", names.UNAUTHORIZED, headers=challenge)
        try:
            if (user := await self._verified(found[1], headers, address)) is None:
                raise InvalidTokenError("The token is not valid")
            if user.expires_at is not None and user.expires_at <= time.time():
                raise InvalidTokenError("The token has expired")
        except InvalidTokenError as error:
            challenge = self._challenge(required, "invalid_token", str(error))
            raise HttpError(401, str(error), names.UNAUTHORIZED, headers=challenge) from None
        if required and not has_scopes(user, required):
            text, challenge = ScopeError(required).message, self.scope_challenge(user, ())
            raise HttpError(403, text, names.FORBIDDEN, headers=challenge)
        return user

    async def _verified(self, token: str, headers: dict[str, str], address: Hashable) -> User | None:
        engine, limits = self._engine, self._engine.limits
        if not self._waiting.has_room(address):
            raise HttpError(429, "Too many tokens are being checked", names.SERVER_BUSY, headers=RETRY_AFTER)
        self._waiting.add(address, 1)
        limit = Timeout(engine.services.timeouts, limits.auth_time)
        try:
            with limit:
                return await self._verifier.verify(token, partial(engine.services.threads.run, caller=address))
        except InvalidTokenError:
            raise
        except (Exception, SystemExit) as error:  # a 401 would make the client throw a good token away
            if monotonic() > self._logged_at + LOG_PAUSE:
                self._logged_at = monotonic()
                if limit.has_expired:
                    logger.error("A token could not be checked: it took more than %g s", limits.auth_time)
                elif isinstance(error, ProviderError):
                    logger.error("A token could not be checked: %s", str(error).replace(token, "***"))
                else:
                    log_crash("A token could not be checked", error, {"authorization": token})
            raise HttpError(503, "The token cannot be checked now", names.UNAVAILABLE, headers=RETRY_AFTER) from None
        finally:
            self._waiting.add(address, -1)

    def scope_challenge(self, user: User | None, needed: Iterable[str]) -> Headers:
        """With the scopes that the user has too, since some clients ask for only those that a challenge names."""
        held = sorted(user.scopes & self._engine.offerings.scopes()) if user else ()
        return self._challenge(dict.fromkeys([*self._verifier.scopes, *held, *needed]), "insufficient_scope")

    def _challenge(self, scopes: Iterable[str], error: str, description: str = "") -> Headers:
        named = {"error": error, "error_description": description, "scope": " ".join(scopes)}
        named["resource_metadata"] = self._metadata_url
        listed = ", ".join(f'{name}="{value}"' for name, value in named.items() if value)
        return [(b"www-authenticate", b"Bearer " + (listed or 'realm="mcp"').encode())]
