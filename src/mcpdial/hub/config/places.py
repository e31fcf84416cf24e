"""Finds the configuration files of a project and of the user."""

import os
from functools import partial
from pathlib import Path

from ...errors import ConfigError
from ...transports.targets import StrPath
from .approvals import Approvals
from .dialects import DIALECTS, PLAIN
from .files import ConfigFile, absolute, read_config
from .origin import Origin


def find_configs(project: StrPath | None = None, *, approvals: Approvals | None = None) -> list[ConfigFile]:
    """The usual files that have servers, in order of precedence: the project's, nearest first, then the user's.

    A project's entries resolve only once the file is approved. A file that cannot be read is listed with its `error`.
    """
    here, approvals, own = absolute(project or "."), approvals or Approvals(), _user_files()
    in_project = [path for path in _project_files(here) if path not in own]
    found = []
    for path in filter(os.path.isfile, in_project + list(own)):
        try:
            config = read_config(path, dialect=own.get(path), project=here)
        except ConfigError as error:
            config = ConfigFile(Origin(path, PLAIN, here), b"", {})
            config.error = error
        if path not in own:
            config.needs_approval = True
            config._origin.check_approval = partial(approvals.check, config)
        if config.entries or config.error:
            found.append(config)
    return found


def _project_files(here: Path) -> list[Path]:
    """In the folder and, inside a Git work tree, in those above it up to the top."""
    folders = [here, *here.parents]
    top = next((n for n, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return [folder / name for folder in folders[: top + 1] for dialect in DIALECTS for name in dialect.project_files]


def _user_files() -> dict[Path, str]:
    """Each with its dialect."""
    from platformdirs import user_config_path

    home, apps = Path.home(), user_config_path(roaming=True)
    xdg = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    dotted = apps if os.name == "nt" else xdg  # for hosts that use ~/.config on macOS too
    code = apps / "Code" / "User"
    return {
        apps / "mcpdial" / "mcp.json": "plain",
        absolute(os.environ.get("CLAUDE_CONFIG_DIR") or home) / ".claude.json": "claude-code",
        apps / "Claude" / "claude_desktop_config.json": "claude-desktop",
        home / ".cursor" / "mcp.json": "cursor",
        code / "mcp.json": "vscode",
        dotted / "devin" / "mcp_config.json": "windsurf",
        home / ".codeium" / "windsurf" / "mcp_config.json": "windsurf",
        home / ".gemini" / "settings.json": "gemini",
        home / ".cline" / "data" / "settings" / "cline_mcp_settings.json": "cline",
        code / "globalStorage" / "saoudrizwan.claude-dev" / "settings" / "cline_mcp_settings.json": "cline",
        absolute(os.environ.get("CODEX_HOME") or home / ".codex") / "config.toml": "codex",
        dotted / "zed" / "settings.json": "zed",
        xdg / "opencode" / "opencode.json": "opencode",
        xdg / "opencode" / "opencode.jsonc": "opencode",
    }
