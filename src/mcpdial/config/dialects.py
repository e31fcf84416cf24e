"""How hosts' files differ. Whatever they spell differently without conflict is read from all of them."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ..errors import ConfigError


class Dialect(NamedTuple):
    """How one host writes its files. Keys are dotted, and a path with braces is for `folders.expand_path`."""

    name: str

    # Its files
    files: tuple[str, ...] = ()
    """How the paths of this host's files end."""
    project_files: tuple[str, ...] = ()
    """The same, for those that lie in a project's folder."""
    user_files: tuple[str, ...] = ()
    """Where to look for the user's own."""
    schema: str | None = None
    """The `$schema` that marks a file of any name as this host's."""
    is_yaml: bool = False

    # Its entries
    wrappers: tuple[str, ...] = ("mcpServers",)
    """Where the servers are. The first that is present counts."""
    more_servers: str | None = None
    lists_servers: bool = False
    """Whether they are a list, in which each has a `name`."""
    keys: Mapping[str, tuple[str, ...]] = {}
    """Its own spellings, in place of those in KEYS."""
    is_extension: Callable[[str, dict[str, Any]], bool] = lambda name, raw: False
    """Whether an entry with no command or URL stands for a server that the host provides."""
    url_transport: str = "http"
    """What a `url` with no type means."""
    splits_command: bool = False
    runs_in_project: bool = False
    """Whether even the servers of the user's file start in the project's folder."""
    empty_allows_all: bool = False
    """Whether an empty list of allowed tools is as good as none."""

    # Its `timeout`
    timeout_unit: float | None = None
    """In seconds, if it is known."""
    timeout_option: str = "timeout"
    least_timeout: float = 0
    """The host ignores one of fewer seconds."""
    shared_timeout: str | None = None
    """Where that of all servers is."""

    # Its variables
    variables: str = "(?!)"
    """A pattern for the references that it has besides `${...}`. `Expander` knows the names of the groups."""
    expands: bool = True
    """Whether the host fills in variables for a process. If not, `${NAME}` may be meant for the server."""
    variable_files: tuple[str, ...] = ()
    """Env files in which it looks up variables, first to last."""
    env_comment: str = r"\s#"
    """What starts a comment in an unquoted value of an env file."""

    # What restricts its servers from outside their entries
    settings: tuple[str, ...] = ()
    """Other files that may hold the keys below."""
    off_lists: tuple[str, ...] = ("mcp.excluded", "excludeMCPServers", "disabledMcpServers")
    project_off_lists: tuple[str, ...] = ()
    """The same, for the servers of a project's file alone."""
    only_lists: tuple[str, ...] = ("mcp.allowed", "allowMCPServers")
    switch_file: str | None = None
    """The one of `settings` that has `enabled` under each server's name."""
    replaced_by: str | None = None
    """An administrator's file. If it exists, the host runs no other servers."""
    denied_tools: tuple[str, ...] = ()
    tool_prefixes: tuple[str, ...] = ()
    """What may stand before a tool's name in those lists."""
    unapplied: tuple[str, ...] = ()
    """Rules that depend on the host's agents or prompts. They get a warning."""


_BARE = r"\$(?P<bare>[A-Za-z_]\w*)"
_CONTINUE_BLOCKS = tuple(f".continue/mcpServers/*.{suffix}" for suffix in ("yaml", "yml", "json"))
_VSCODE_STORAGE = "{apps}/Code/User/globalStorage"

PLAIN = Dialect("plain", user_files=("{apps}/mcpdial/mcp.json",), more_servers="powers.mcpServers")
_GEMINI = Dialect(
    "gemini",
    project_files=(".gemini/settings.json",),
    user_files=("{home}/.gemini/settings.json",),
    url_transport="sse",
    timeout_unit=0.001,
    variables=_BARE,
    settings=(
        "{project}/.gemini/settings.json",
        "{home}/.gemini/settings.json",
        "{home}/.gemini/mcp-server-enablement.json",
    ),
    switch_file="mcp-server-enablement.json",
    denied_tools=("excludeTools", "tools.exclude"),
    tool_prefixes=("", "mcp_{server}_", "{server}__"),
)
# In the order of precedence.
DIALECTS = (
    PLAIN,
    Dialect(
        "claude-code",
        files=(".claude.json",),
        project_files=(".mcp.json",),
        user_files=("{claude_state}/.claude.json",),
        timeout_unit=0.001,
        least_timeout=1,
        settings=(
            "{claude_managed}/managed-settings.json",
            "{project}/.claude/settings.local.json",
            "{project}/.claude/settings.json",
            "{claude}/settings.json",
            "{claude_state}/.claude.json",
        ),
        project_off_lists=("disabledMcpjsonServers",),
        replaced_by="{claude_managed}/managed-mcp.json",
        denied_tools=("permissions.deny",),
        tool_prefixes=("mcp__{server}__",),
    ),
    Dialect(
        "claude-desktop",
        files=("claude_desktop_config.json",),
        user_files=("{apps}/Claude/claude_desktop_config.json",),
        expands=False,
    ),
    Dialect(
        "cursor", project_files=(".cursor/mcp.json",), user_files=("{home}/.cursor/mcp.json",), splits_command=True
    ),
    Dialect(
        "vscode",
        files=("User/mcp.json", "User/settings.json"),
        project_files=(".vscode/mcp.json", ".vscode/settings.json"),
        user_files=("{apps}/Code/User/mcp.json",),
        wrappers=("servers", "mcp.servers"),
        env_comment="#",
    ),
    Dialect(
        "windsurf",
        files=("mcp_config.json",),
        user_files=("{dotted}/devin/mcp_config.json", "{home}/.codeium/windsurf/mcp_config.json"),
    ),
    _GEMINI,
    _GEMINI._replace(
        name="gemini-extension",
        files=("gemini-extension.json",),
        project_files=(),
        user_files=(),
        variable_files=("{beside}/.env",),
    ),
    Dialect(
        "cline",
        files=("cline_mcp_settings.json",),
        user_files=(
            "{home}/.cline/data/settings/cline_mcp_settings.json",
            _VSCODE_STORAGE + "/saoudrizwan.claude-dev/settings/cline_mcp_settings.json",
        ),
        url_transport="sse",
        timeout_unit=1,
    ),
    Dialect(
        "codex",
        files=("config.toml",),
        project_files=(".codex/config.toml",),
        user_files=("{codex}/config.toml",),
        wrappers=("mcp_servers",),
        expands=False,
    ),
    Dialect(
        "zed",
        files=(".config/zed/settings.json", "Roaming/Zed/settings.json"),
        project_files=(".zed/settings.json",),
        user_files=("{dotted}/zed/settings.json",),
        wrappers=("context_servers",),
        is_extension=lambda name, raw: "settings" in raw or raw.get("source") == "extension",
        timeout_unit=1,
        unapplied=("agent.profiles", "agent.tool_permissions"),
    ),
    Dialect(
        "opencode",
        files=(".config/opencode/opencode.json", ".config/opencode/opencode.jsonc"),
        project_files=("opencode.json", "opencode.jsonc"),
        user_files=("{xdg}/opencode/opencode.json", "{xdg}/opencode/opencode.jsonc"),
        schema="https://opencode.ai/config.json",
        wrappers=("mcp.servers", "mcp"),
        timeout_unit=0.001,
        shared_timeout="mcp.timeout",
        variables=r"\{(?P<kind2>env|file):(?P<name2>[^{}]+)\}",
        unapplied=("tools", "permission"),
    ),
    Dialect(
        "copilot",
        files=("mcp-config.json",),
        project_files=(".github/mcp.json",),
        user_files=("{copilot}/mcp-config.json",),
        timeout_unit=0.001,
        variables=_BARE,
        settings=(
            "{project}/.github/copilot/settings.local.json",
            "{project}/.github/copilot/settings.json",
            "{copilot}/settings.json",
        ),
    ),
    Dialect(
        "crush",
        files=(".config/crush/crush.json",),
        project_files=(".crush.json", "crush.json"),
        user_files=("{xdg}/crush/crush.json",),
        schema="https://charm.land/crush.json",
        wrappers=("mcp",),
        empty_allows_all=True,
        timeout_unit=1,
        timeout_option="connect_timeout",
        # It expands each value as a shell does a here-document.
        variables=_BARE + r"|\$\{(?P<required>\w+):\?[^{}]*\}|\\(?P<escaped>[$`\\])|(?P<foreign>`|\$[({\d@*#?$!-])",
    ),
    Dialect(
        "roo",
        files=("rooveterinaryinc.roo-cline/settings/mcp_settings.json",),
        project_files=(".roo/mcp.json",),
        user_files=(_VSCODE_STORAGE + "/rooveterinaryinc.roo-cline/settings/mcp_settings.json",),
        url_transport="sse",
        runs_in_project=True,
        timeout_unit=1,
    ),
    Dialect(
        "kiro",
        project_files=(".kiro/settings/mcp.json",),
        user_files=("{home}/.kiro/settings/mcp.json",),
        more_servers="powers.mcpServers",
        is_extension=lambda name, raw: name.startswith("power-"),
    ),
    Dialect(
        "goose",
        files=("goose/config.yaml", "goose/config/config.yaml"),
        user_files=("{goose}/config.yaml",),
        is_yaml=True,
        wrappers=("extensions",),
        keys={"command": ("cmd",), "url": ("uri",), "env": ("envs",), "url_env": ("envs",), "needs": ("env_keys",)},
        is_extension=lambda name, raw: raw.get("type") in ("builtin", "platform", "frontend", "inline_python"),
        empty_allows_all=True,
        timeout_unit=1,
        variables=_BARE,
        expands=False,
    ),
    Dialect(
        "continue",
        files=(".continue/config.yaml",),
        project_files=_CONTINUE_BLOCKS,
        user_files=("{home}/.continue/config.yaml", *(f"{{home}}/{each}" for each in _CONTINUE_BLOCKS)),
        is_yaml=True,
        lists_servers=True,
        keys={
            "headers": ("requestOptions.headers", "headers"),
            "token": ("apiKey",),
            "timeout": ("connectionTimeout",),
        },
        is_extension=lambda name, raw: "uses" in raw,
        runs_in_project=True,
        timeout_unit=0.001,
        timeout_option="connect_timeout",
        variables=r"\$\{\{ *(?P<kind2>secrets|inputs)\.(?P<name2>[\w-]+) *\}\}|(?P<foreign>\$\{\{)",
        variable_files=("{home}/.continue/.env", "{project}/.continue/.env", "{project}/.env"),
    ),
)

# Each setting of an entry, and its spellings. The first that is present counts.
KEYS = {
    "type": ("type", "transportType", "transport"),
    "url": ("httpUrl", "url", "serverUrl"),
    "env": ("env", "environment"),
    "headers": ("headers", "http_headers"),
    "needs": (),  # names of variables that must be set
    "token": (),  # a bearer token
    "url_env": (),  # variables for the URL and the headers
}
# All of these count, and so does `tools` if it names tools.
ALLOW_KEYS = ("includeTools", "enabled_tools", "enabledTools", "available_tools")
DENY_KEYS = ("excludeTools", "disabled_tools", "disabledTools")
# Any other key that sounds like this gets a warning. Those that only spare the user a question do not.
RESTRICTING_KEY = re.compile(
    r"(?!(?:alwaysAllow|auto.*|deferTools|disabled|enabled)$)"
    r".*(?:tools|allow|deny|denied|block|clude|disable|restrict|filter|permission|sandbox|read.?only)",
    re.IGNORECASE,
)
# Keys that name their unit: the client option that each sets, and the unit in seconds.
TIMEOUTS = {
    "startup_timeout_ms": ("connect_timeout", 0.001),
    "startup_timeout_sec": ("connect_timeout", 1),
    "tool_timeout_sec": ("timeout", 1),
    "timeout.startup": ("connect_timeout", 0.001),
    "timeout.execution": ("timeout", 0.001),
}
# By their spellings in lower case, without separators.
TRANSPORTS = {
    "stdio": "stdio",
    "local": "stdio",
    "http": "http",
    "streamablehttp": "http",
    "remote": "http",
    "sse": "sse",
}


def named(name: str) -> Dialect:
    for dialect in DIALECTS:
        if dialect.name == name:
            return dialect
    raise ConfigError(f"{name!r} is not a dialect. Use one of {', '.join(each.name for each in DIALECTS)}.")


def by_path(path: Path) -> tuple[Dialect, Path | None] | None:
    """The dialect that a path implies, and the project's folder if it is a project's file. The longest match wins."""
    lowered = path.as_posix().lower()
    endings = [(end, each) for each in DIALECTS for end in each.files + each.project_files]
    for ending, dialect in sorted(endings, key=lambda pair: -len(pair[0])):
        if PurePosixPath(lowered).match(ending.lower()) if "*" in ending else lowered.endswith(f"/{ending.lower()}"):
            return dialect, path.parents[ending.count("/")] if ending in dialect.project_files else None
    return None


def guess(document: Mapping[str, Any], *, is_yaml: bool) -> Dialect:
    """By the key that holds the servers. Several hosts may use one key, so the unit of `timeout` stays unknown."""
    for each in DIALECTS:
        servers = servers_in(document, each)
        if each.is_yaml == is_yaml and servers is not None and (isinstance(servers, list) or not each.lists_servers):
            return each._replace(timeout_unit=None)
    return PLAIN


def servers_in(document: Mapping[str, Any], dialect: Dialect) -> Any:
    found = (at(document, wrapper) for wrapper in dialect.wrappers)
    # In OpenCode's first format, `mcp.servers` is a server with that name.
    return next((each for each in found if each is not None and not isinstance(at(each, "type"), str)), None)


def at(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def as_table(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
