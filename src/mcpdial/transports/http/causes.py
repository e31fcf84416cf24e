"""Why a connection failed, in plain words. aiohttp's own name its classes, its TLS setting and the system's calls."""

import errno
import os
import re
import socket
import ssl

import aiohttp

from ..._secrets import public_url

_ADVICE = {
    errno.EMFILE: "This program has used up its open files. Close some, or raise the limit with `ulimit -n`.",
    errno.ENFILE: "This machine has used up its open files. End a program that holds many, or raise the limit.",
}


def advice_for(error: BaseException) -> str:
    """For a connection that could not be made."""
    return _ADVICE.get(getattr(error, "errno", 0), "Check the URL, and that it is up.")


def cause_of(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return str(getattr(error.certificate_error, "verify_message", error.certificate_error)).rstrip(".")
    if isinstance(error, aiohttp.ClientConnectorError):
        inner, place = error.os_error, f"{error.host}:{error.port}"
        if isinstance(inner, socket.gaierror):
            return f"the name {error.host} could not be looked up"
        if isinstance(inner, ConnectionRefusedError):
            return f"{place} refused the connection"
        return f"connecting to {place} failed: {cause_of(inner)}"
    if isinstance(error, ssl.SSLError):
        if (reason := getattr(error, "reason", None)) in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
            return "it does not speak TLS, so the URL may have to start with http://"
        return f"TLS reports {(reason or 'an error').replace('_', ' ').lower()}"
    if isinstance(error, aiohttp.ServerDisconnectedError):
        return "the server closed it"
    if isinstance(error, aiohttp.ClientPayloadError):
        if encoding := re.search(r"content-encoding: (\w+)", str(error)):
            return f"the body could not be unpacked as {encoding[1]}"
        return "the body was cut short"
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return f"the proxy answered HTTP {error.status} {error.message}"
    if isinstance(error, aiohttp.ClientOSError) and isinstance(error.__cause__, OSError):
        return cause_of(error.__cause__)
    if isinstance(error, OSError) and error.errno is not None and error.errno in errno.errorcode:
        return os.strerror(error.errno).lower()
    detail = error.message if isinstance(error, aiohttp.ClientResponseError) else str(error)
    # The parser goes on to quote bytes, in a form that cannot be masked.
    return public_url(detail.partition("\n\n")[0]) or type(error).__name__
