"""One HTTP request to the endpoint, and the status of its answer."""

import math
from collections.abc import Hashable

from msgspec import Struct

from ..._wire import names
from ..errors import BusyError, UnavailableError, UnknownSessionError
from ..request import caller_of
from ..users import User
from .asgi import RETRY_AFTER, Headers, Receive, Scope, Send

# As nginx logs it. Nobody reads it, but a framework's middleware fails if it gets no response.
HUNG_UP = 499
_LEGACY_STATUSES = {names.PARSE_ERROR: 400, names.INVALID_REQUEST: 400}
_STATELESS_STATUSES = {
    **_LEGACY_STATUSES,
    **dict.fromkeys([names.INVALID_PARAMS, *names.STATELESS_ERRORS], 400),
    names.METHOD_NOT_FOUND: 404,
}


class Exchange(Struct, eq=False):
    """The request's side of ASGI, and whom it is from."""

    scope: Scope
    receive: Receive
    send: Send
    headers: dict[str, str]
    address: Hashable
    user: User | None = None

    @property
    def caller(self) -> Hashable:
        return caller_of(self.user, self.address)

    @property
    def user_id(self) -> str | None:
        return None if self.user is None else self.user.id


def status_of(code: int, error: Exception | None, *, is_legacy: bool) -> tuple[int, Headers]:
    """For a JSON-RPC error, with its headers. No code of an author's gives 429 or 503, which say that nothing ran."""
    if isinstance(error, UnknownSessionError):
        return 404, ()
    if isinstance(error, UnavailableError):
        return 503, RETRY_AFTER
    if isinstance(error, BusyError):
        return 429, [(b"retry-after", b"%d" % max(math.ceil(error.retry_after), 1))]
    return (_LEGACY_STATUSES if is_legacy else _STATELESS_STATUSES).get(code, 200), ()
