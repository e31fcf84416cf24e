"""A token that the user already has."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import ClientResponse
from yarl import URL

from ..transports.auth import Auth, Authorizer
from ..transports.channel import Peer
from ..transports.targets import Http
from .host import TokenSource, admit_token, check_source, consult

_WHAT = "the bearer token"


@dataclass(frozen=True)
class Bearer(Auth):
    """A bearer token: text, the `Path` of a file, or a function. The last two are consulted for every request."""

    token: TokenSource = field(repr=False)

    def __post_init__(self) -> None:
        check_source(self.token, "The bearer token")

    def bind(self, target: Http, peer: Peer) -> Authorizer:
        return _Presenter(self.token, peer)


class _Presenter(Authorizer):
    def __init__(self, source: TokenSource, peer: Peer) -> None:
        self._source = source
        self._peer = peer
        self._given: object = object()
        self._header = ""

    async def credential(self) -> str:
        if self._source is not self._given:
            given = await consult(self._peer, self._source, _WHAT)
            if given != self._given:
                self._header = f"Bearer {admit_token(self._peer, given, _WHAT)}"
            self._given = given
        return self._header

    async def headers(self, method: str, url: URL) -> Mapping[str, str]:
        return {"Authorization": await self.credential()}

    async def recover(self, response: ClientResponse, tried: list[str], *, may_prompt: bool) -> bool:
        """The token may have been replaced while the request was under way."""
        if tried or response.status != 401:
            return False
        tried.append("again")
        return await self.credential() != response.request_info.headers["Authorization"]
