"""Who may call a gateway: from its options to a verifier. Secrets come from files and variables."""

import os
from pathlib import Path
from typing import Literal

import click

from .. import ConfigError
from ..config.text import read_bytes, to_text
from ..server import IntrospectionVerifier, JwtVerifier, KeyVerifier, Verifier
from ..server.auth.verifier import MIN_KEY, is_key

CLIENT_SECRET = "MCPDIAL_CLIENT_SECRET"


def verifier(
    *,
    no_auth: bool,
    token_file: str | None,
    keys: str | None,
    issuer: str | None,
    audience: tuple[str, ...],
    scope: tuple[str, ...],
    jwks_url: str | None,
    introspect_as: str | None,
) -> Verifier | Literal[False] | None:
    ways = {"--no-auth": no_auth, "--token-file": token_file, "--keys": keys, "--issuer": issuer}
    if len(chosen := [flag for flag in ways if ways[flag] not in (None, False)]) > 1:
        raise click.UsageError(f"Give {chosen[0]} or {chosen[1]}, not both.")
    if issuer is None:
        if audience or scope or jwks_url or introspect_as:
            raise click.UsageError("--audience, --scope, --jwks-url and --introspect-as need --issuer.")
        return False if no_auth else None if keys is None else KeyVerifier(_read_keys(Path(keys)))
    if introspect_as is None:
        return JwtVerifier(issuer, audience=audience, scopes=scope, jwks_url=jwks_url)
    if jwks_url:
        raise click.UsageError("Give --jwks-url or --introspect-as, not both.")
    if not (secret := os.environ.get(CLIENT_SECRET)):
        raise ConfigError(f"--introspect-as needs that client's secret in the variable {CLIENT_SECRET}.")
    return IntrospectionVerifier(issuer, introspect_as, secret, audience=audience, scopes=scope)


def _read_keys(path: Path) -> dict[str, str]:
    """An error names the line and quotes none of it."""
    users: dict[str, str] = {}
    for number, line in enumerate(to_text(read_bytes(path), path).splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        user, _, key = (part.strip() for part in line.partition("="))
        key = key[1:-1] if key[:1] in ("'", '"') and key.endswith(key[0]) else key
        if not (user and is_key(key)):
            raise ConfigError(
                f"{path}, line {number}: write USER=KEY. A key is one word of {MIN_KEY} or more characters."
            )
        if users.setdefault(key, user) != user:
            raise ConfigError(f"{path}, line {number}: another user has this key, so they could not be kept apart.")
    if not users:
        raise ConfigError(f"{path} has no keys. Write USER=KEY on each line.")
    return users
