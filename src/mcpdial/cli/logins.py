"""Keeps the options of `mcpdial login` beside the login itself, so that later commands need none of them."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .. import AuthError, ConfigError, Http, Stdio
from .._files import decode_stored
from ..auth import FileStore, OAuth

FORMAT_VERSION = 1
# These are stored as the names of their files.
KEY_FILES = ("private_key", "key_certificate")


def over_http(target: Stdio | Http) -> Http:
    if not isinstance(target, Http):
        raise ConfigError("Only an HTTP server has a login. A stdio server takes its credentials from --env.")
    return target


def has_own_credentials(target: Http) -> bool:
    return "authorization" in map(str.lower, target.headers) or "@" in urlsplit(target.url).netloc


def make_oauth(options: dict[str, Any], **more: Any) -> OAuth:
    files: dict[str, Any] = {name: Path(options[name]) for name in KEY_FILES if name in options}
    return OAuth(**options | files | more)


def without_key(options: dict[str, Any]) -> dict[str, Any]:
    """A key file that has gone must not keep anyone from logging out, or in again."""
    return {name: value for name, value in options.items() if name not in KEY_FILES}


def load_options(target: Http) -> dict[str, Any]:
    store, key = FileStore(), _key(target)
    try:
        text = store.load(key)
        options = decode_stored(text, FORMAT_VERSION, dict[str, Any], "options") if text else {}
        OAuth(**without_key(options))
        return options
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
    except (ConfigError, TypeError):
        problem = "is damaged"
    except ValueError as error:
        problem = str(error)
    raise AuthError(f"{store.describe(key)} {problem}. It was left as it is. Move it away, and log in again.")


def save_options(target: Http, options: dict[str, Any]) -> None:
    if options:
        FileStore().save(_key(target), json.dumps({"version": FORMAT_VERSION, "options": options}))
    elif load_options(target):
        FileStore().delete(_key(target))


def _key(target: Http) -> str:
    url = urlsplit(target.url)
    port = url.port or {"http": 80, "https": 443}[url.scheme]
    identity = json.dumps([url.scheme, url.hostname, port, url.path.rstrip("/"), url.query])
    return f"options-{sha256(identity.encode()).hexdigest()[:32]}"
