"""The folders in which hosts keep their files."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from ..transports.targets import StrPath

# Where an administrator puts settings for Claude Code.
MANAGED_CLAUDE = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}.get(
    sys.platform, "/etc/claude-code"
)


def absolute(path: StrPath) -> Path:
    """Links are not followed: a project's file belongs to the folder that it was found in."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def project_folders(here: Path) -> list[Path]:
    """The folder and, inside a Git work tree, those above it up to the top."""
    folders = [here, *here.parents]
    top = next((n for n, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return folders[: top + 1]


def expand_path(template: str, **given: Path) -> Path:
    """The path for a template of the dialect table, such as `{home}/.cursor/mcp.json`."""
    name, _, rest = template.removeprefix("{").partition("}/")
    return absolute(os.path.join(given.get(name) or _FOLDERS[name](), rest))


def _apps() -> Path:
    from platformdirs import user_config_path

    return user_config_path(roaming=True)


def _xdg() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or "~/.config"


_FOLDERS: dict[str, Callable[[], StrPath]] = {
    "home": lambda: "~",
    "apps": _apps,
    "xdg": _xdg,
    "dotted": _apps if os.name == "nt" else _xdg,  # for hosts that use ~/.config on macOS too
    "claude": lambda: os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude",
    "claude_state": lambda: os.environ.get("CLAUDE_CONFIG_DIR") or "~",
    "claude_managed": lambda: MANAGED_CLAUDE,
    "codex": lambda: os.environ.get("CODEX_HOME") or "~/.codex",
    "copilot": lambda: os.environ.get("COPILOT_HOME") or "~/.copilot",
    "goose": lambda: _apps() / "Block/goose/config" if os.name == "nt" else f"{_xdg()}/goose",
}
