"""How hosts' files differ. Whatever they spell differently without conflict is read from all of them."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import ConfigError


class Dialect(NamedTuple):
    name: str
    files: tuple[str, ...]
    """How the paths of this host's files end."""
    project_files: tuple[str, ...] = ()
    """The same, for those that lie in a project's folder."""
    wrappers: tuple[str, ...] = ("mcpServers",)
    """Where the servers are, as dotted keys."""
    timeout_unit: float | None = None
    """The unit of `timeout` in seconds, if it is known."""
    least_timeout: float = 0
    """The host ignores a `timeout` of fewer seconds."""
    shared_timeout: str | None = None
    """Where the `timeout` of all servers is, as a dotted key."""
    url_transport: str = "http"
    """What a `url` with no type means."""
    variables: str = "(?!)"
    """A pattern for the references that it has besides `${...}`."""
    expands: bool = True
    """Whether the host itself fills in variables. If not, `${NAME}` may be meant for the server."""
    splits_command: bool = False


PLAIN = Dialect("plain", ())
DIALECTS = (
    PLAIN,
    Dialect("claude-code", (".claude.json",), (".mcp.json",), timeout_unit=0.001, least_timeout=1),
    Dialect("claude-desktop", ("claude_desktop_config.json",), expands=False),
    Dialect("cursor", (), (".cursor/mcp.json",), splits_command=True),
    Dialect(
        "vscode",
        ("User/mcp.json", "User/settings.json"),
        (".vscode/mcp.json", ".vscode/settings.json"),
        wrappers=("servers", "mcp.servers"),
    ),
    Dialect("windsurf", ("mcp_config.json",)),
    Dialect(
        "gemini",
        (),
        (".gemini/settings.json",),
        timeout_unit=0.001,
        url_transport="sse",
        variables=r"\$(?P<bare>[A-Za-z_]\w*)",
    ),
    Dialect("cline", ("cline_mcp_settings.json",), timeout_unit=1, url_transport="sse"),
    Dialect("codex", ("config.toml",), (".codex/config.toml",), wrappers=("mcp_servers",), expands=False),
    Dialect(
        "zed",
        (".config/zed/settings.json", "Roaming/Zed/settings.json"),
        (".zed/settings.json",),
        wrappers=("context_servers",),
        timeout_unit=1,
    ),
    Dialect(
        "opencode",
        (".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
        ("opencode.json", "opencode.jsonc"),
        wrappers=("mcp.servers", "mcp"),
        timeout_unit=0.001,
        shared_timeout="mcp.timeout",
        variables=r"\{(?P<kind2>env|file):(?P<name2>[^{}]+)\}",
    ),
)

# Each setting of an entry, and its spellings. The first that is present counts.
KEYS = {
    "type": ("type", "transportType", "transport"),
    "url": ("httpUrl", "url", "serverUrl"),
    "env": ("env", "environment"),
    "headers": ("headers", "http_headers"),
    "allow": ("includeTools", "enabled_tools"),
}
# All of these count.
DENY_KEYS = ("excludeTools", "disabled_tools", "disabledTools")
# Keys that name their unit: the client option that each sets, and the unit in seconds.
TIMEOUTS = {
    "startup_timeout_ms": ("connect_timeout", 0.001),
    "startup_timeout_sec": ("connect_timeout", 1),
    "tool_timeout_sec": ("timeout", 1),
    "timeout.startup": ("connect_timeout", 0.001),
    "timeout.execution": ("timeout", 0.001),
}
TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "remote": "http",
    "sse": "sse",
}


def transport_of(spelling: str) -> str | None:
    return TRANSPORTS.get(re.sub(r"[-_ ]", "", spelling).lower())


def named(name: str) -> Dialect:
    for dialect in DIALECTS:
        if dialect.name == name:
            return dialect
    raise ConfigError(f"{name!r} is not a dialect. Use one of {', '.join(each.name for each in DIALECTS)}.")


def by_place(path: Path) -> tuple[Dialect, Path | None] | None:
    """The dialect that a path implies, and the project's folder if it is a project's file. The longest match wins."""
    text = path.as_posix().lower()
    endings = [(end, each) for each in DIALECTS for end in each.files + each.project_files]
    for ending, dialect in sorted(endings, key=lambda pair: -len(pair[0])):
        if text.endswith(f"/{ending.lower()}"):
            return dialect, path.parents[ending.count("/")] if ending in dialect.project_files else None
    return None


def by_content(document: Mapping[str, Any]) -> Dialect | None:
    return next((each for each in DIALECTS if servers_in(document, each) is not None), None)


def servers_in(document: Mapping[str, Any], dialect: Dialect) -> Any:
    found = (at(document, wrapper) for wrapper in dialect.wrappers)
    # In OpenCode's first format, `mcp.servers` is a server with that name.
    return next((each for each in found if each is not None and not isinstance(at(each, "type"), str)), None)


def at(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, Mapping) else None
    return document
