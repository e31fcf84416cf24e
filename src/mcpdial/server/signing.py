"""Signs what a server hands out and takes back: cursors and `requestState`."""

import base64
import hmac
import secrets
from typing import Any

from .._wire.codec import decode, dump
from ..errors import ConfigError

MIN_SECRET = 16


class Signer:
    """A value can be read by whoever holds it, but not changed, nor used for another `purpose`."""

    def __init__(self, secret: str | bytes | None) -> None:
        self._key = (
            secret.encode() if isinstance(secret, str) else secrets.token_bytes(32) if secret is None else secret
        )
        if not isinstance(self._key, bytes) or len(self._key) < MIN_SECRET:
            raise ConfigError(
                f"secret must be text or bytes of at least {MIN_SECRET} bytes, as secrets.token_hex() gives."
            )

    def sign(self, purpose: bytes, value: Any) -> str:
        payload = base64.urlsafe_b64encode(dump(value))
        return f"{payload.decode()}.{self._signature(purpose, payload).decode()}"

    def verify(self, purpose: bytes, signed: Any) -> Any:
        """The value, or None if this server did not sign it for this purpose."""
        if not (isinstance(signed, str) and signed.isascii()):
            return None
        payload, _, signature = signed.encode().partition(b".")
        if not hmac.compare_digest(signature, self._signature(purpose, payload)):
            return None
        return decode(base64.urlsafe_b64decode(payload))

    def _signature(self, purpose: bytes, payload: bytes) -> bytes:
        return hmac.new(self._key, payload + b"." + purpose, "sha256").hexdigest().encode()
