"""The token of a gateway that has no other `auth`. It is kept in a file, so that hosts' settings stay valid."""

import hmac
import secrets
from functools import cached_property
from pathlib import Path

from .._files import data_folder, write_whole
from ..errors import ConfigError
from ..server import User, Verifier
from ..server.auth.verifier import MIN_KEY, is_key, token_digest

OWNER = User("owner")
# The file is only the token, for `$(cat ...)` and `Bearer(Path)`, so the format's version is part of that.
PREFIX = "mcpdial1_"


class OwnerToken(Verifier):
    """The file is read or made when it is first needed."""

    def __init__(self, path: Path | None) -> None:
        super().__init__(self._user_of)
        self._path = path

    @cached_property
    def path(self) -> Path:
        return self._path or data_folder() / "gateway-token"

    @cached_property
    def value(self) -> str:
        from filelock import FileLock

        try:
            if not self.path.exists():
                self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
                with FileLock(f"{self.path}.lock", timeout=10):  # two gateways may start at once
                    if not self.path.exists():
                        write_whole(self.path, f"{PREFIX}{secrets.token_urlsafe(32)}\n")
            token = self.path.read_text("utf-8-sig", errors="replace").strip()
        except OSError as error:
            raise ConfigError(f"Cannot keep the gateway's token in {self.path}: {error.strerror or error}.") from None
        if not is_key(token):
            text = f"one word of at least {MIN_KEY} ASCII characters, saved as UTF-8. Delete it to get a new one"
            raise ConfigError(f"{self.path} must hold {text}.")
        return token

    @cached_property
    def _digest(self) -> bytes:
        return token_digest(self.value)

    async def _user_of(self, token: str) -> User | None:
        return OWNER if hmac.compare_digest(token_digest(token), self._digest) else None
