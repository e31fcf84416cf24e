"""The folders in which hosts keep their files."""

import os
import sys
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


def expand_path(template: str, **more: Path) -> Path:
    """The path for a template of the dialect table, such as `{home}/.cursor/mcp.json`."""
    from platformdirs import user_config_path

    home, apps = Path.home(), user_config_path(roaming=True)
    xdg = os.environ.get("XDG_CONFIG_HOME") or home / ".config"
    return absolute(
        template.format(
            home=home,
            apps=apps,
            xdg=xdg,
            dotted=apps if os.name == "nt" else xdg,  # for hosts that use ~/.config on macOS too
            claude=os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude",
            claude_state=os.environ.get("CLAUDE_CONFIG_DIR") or home,
            claude_managed=MANAGED_CLAUDE,
            codex=os.environ.get("CODEX_HOME") or home / ".codex",
            copilot=os.environ.get("COPILOT_HOME") or home / ".copilot",
            goose=apps / "Block" / "goose" / "config" if os.name == "nt" else Path(xdg, "goose"),
            **more,
        )
    )
