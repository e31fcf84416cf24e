"""Signs what a server hands out and takes back: session ids, cursors and `requestState`."""

import base64
import hmac
import secrets
from typing import Any

from .._wire.codec import decode, dump
from ..errors import ConfigError

MIN_SECRET, MAX_KEYS = 16, 4


class Signer:
    """A value can be read by whoever holds it, but not changed, nor used for another `purpose`."""

    def __init__(self, secret: str | bytes | None) -> None:
        self.is_random = secret is None
        self.key = secret.encode() if isinstance(secret, str) else secrets.token_bytes(32) if secret is None else secret
        if not isinstance(self.key, bytes) or len(self.key) < MIN_SECRET:
            raise ConfigError(
                f"secret must be text or bytes of at least {MIN_SECRET} bytes, as secrets.token_hex() gives."
            )
        self._keys = [self.key]

    def use(self, key: bytes) -> None:
        """Sign with the key that the replicas have agreed on. What the last few have signed stays good."""
        self.key, self._keys = key, list(dict.fromkeys([key, *self._keys]))[:MAX_KEYS]

    def sign(self, purpose: bytes, value: Any) -> str:
        payload = base64.urlsafe_b64encode(dump(value))
        return f"{payload.decode()}.{_signature(self.key, purpose, payload).decode()}"

    def verify(self, purpose: bytes, signed: Any) -> Any:
        """The value, or None if this server did not sign it for this purpose."""
        if not (isinstance(signed, str) and signed.isascii()):
            return None
        payload, _, signature = signed.encode().partition(b".")
        if not any(hmac.compare_digest(signature, _signature(key, purpose, payload)) for key in self._keys):
            return None
        return decode(base64.urlsafe_b64decode(payload))


def _signature(key: bytes, purpose: bytes, payload: bytes) -> bytes:
    return hmac.new(key, payload + b"." + purpose, "sha256").hexdigest().encode()
