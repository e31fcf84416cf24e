"""From the SERVER argument and the shared options to a target and the options of its client."""

import os
import shlex
import sys
from copy import copy
from typing import TYPE_CHECKING, Any, cast

import mcpdial

from .. import ClientOptions, ConfigError, Http, Stdio
from ..transports.targets import checked_headers
from .options import TLS, Options

if TYPE_CHECKING:
    from .. import ServerSetup


def is_name(text: str) -> bool:
    return not text.strip().lower().startswith(("stdio:", "http://", "https://"))


def direct_target(text: str, config: str | None) -> Stdio | Http | None:
    """That of a URL, a command line or the demo. None for a name that a configuration file must explain."""
    if not is_name(text):
        return _parse_target(text)
    if text == "demo" and not (config and text in mcpdial.read_config(config).entries):
        return Stdio(sys.executable, "-P", "-m", "mcpdial", "serve-demo")
    return None


def check_options(options: Options, *, is_http: bool) -> None:
    for name in ("env",) if is_http else ("header", *TLS):
        if getattr(options, name):
            raise ConfigError(f"--{name} is for {'a stdio' if is_http else 'an HTTP'} server, and this is not one.")


def adjusted(setup: "ServerSetup", options: Options, *, is_login_optional: bool = False) -> "ServerSetup":
    """With the options on top of what the configuration file says."""
    target = adjusted_target(cast(Stdio | Http, setup.target), options, is_login_optional=is_login_optional)
    return mcpdial.ServerSetup(target, client_options(setup.options, options), setup.allow, setup.deny)


def adjusted_target(
    target: Stdio | Http, options: Options, *, with_login: bool = True, is_login_optional: bool = False
) -> Stdio | Http:
    """An optional login counts only if it is stored."""
    # A copy, unlike a new target, still knows which of its parts came from secret variables.
    target = copy(target)
    if isinstance(target, Stdio):
        target.env = Stdio(target.command, env=target.env | dict(map(_variable, options.env))).env
        return target
    _adjust_http(target, options)
    if with_login:
        from ..auth.commands import has_login
        from .logins import has_own_credentials, load_options, make_oauth

        target.auth = None if has_own_credentials(target) else make_oauth(load_options(target), interactive=False)
        if is_login_optional and target.auth and not has_login(target):
            target.auth = None
    return target


def client_options(own: ClientOptions, options: Options) -> ClientOptions:
    given: dict[str, Any] = {
        "protocol_version": options.protocol_version,
        "timeout": options.timeout,
        "connect_timeout": options.connect_timeout or options.timeout,
        "max_time": options.max_time,
        "max_message_size": options.max_message_size and options.max_message_size << 20,
        "log_level": options.log_level,
        "roots": list(map(_root, options.root)) or None,
    }
    return cast(ClientOptions, {**own, **{name: value for name, value in given.items() if value is not None}})


def _root(text: str) -> str:
    if not ("://" in text or os.path.exists(os.path.expanduser(text))):
        raise ConfigError(f"--root names {text!r}, which does not exist.")
    return text


def _parse_target(text: str) -> Stdio | Http:
    scheme, _, line = text.strip().partition(":")
    if scheme.lower() != "stdio":
        return Http(text)
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise ConfigError(f"Cannot read the command line after 'stdio:': {error}.") from None
    if not words:
        raise ConfigError("A command line must follow 'stdio:', all in quotes, as in 'stdio:python server.py'.")
    return Stdio(*words)


def parse_headers(given: tuple[str, ...]) -> dict[str, str]:
    if not all(":" in header for header in given):
        raise ConfigError("--header takes 'NAME: VALUE', with a colon.")
    return checked_headers({name.strip(): value for name, value in (header.split(":", 1) for header in given)})


def _adjust_http(target: Http, options: Options) -> None:
    if options.key and not options.cert:
        raise ConfigError("--key needs --cert.")
    if options.insecure and options.cacert:
        raise ConfigError("Give --cacert or --insecure, not both.")
    added = parse_headers(options.header)
    replaced = {name.lower() for name in added}
    target.headers = {name: value for name, value in target.headers.items() if name.lower() not in replaced} | added
    target.verify = options.cacert or not options.insecure
    target.cert = (options.cert, options.key) if options.cert and options.key else options.cert


def _variable(setting: str) -> tuple[str, str]:
    name, equals, value = setting.partition("=")
    if not equals and name not in os.environ:
        raise ConfigError(f"--env names the variable {name!r}, which is not set. Set it, or give NAME=VALUE.")
    return name, value if equals else os.environ[name]
