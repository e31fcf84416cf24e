"""Finds the configuration files of a project and of the user."""

import glob
import os
from functools import partial
from pathlib import Path

from ..errors import ConfigError
from ..transports.targets import StrPath
from .approvals import Approvals
from .dialects import DIALECTS, PLAIN
from .files import ConfigFile, read_config
from .folders import absolute, expand_path, project_folders
from .source import SourceFile


def find_configs(project: StrPath | None = None, *, approvals: Approvals | None = None) -> list[ConfigFile]:
    """The usual files that have servers, in order of precedence: the project's, nearest first, then the user's.

    A project's entries resolve only once the file is approved. A file that cannot be read is listed with its `error`.
    """
    here, approvals = absolute(project or "."), approvals or Approvals()
    own = {
        path: each.name for each in DIALECTS for template in each.user_files for path in _files(expand_path(template))
    }
    patterns = [folder / name for folder in project_folders(here) for each in DIALECTS for name in each.project_files]
    in_project = [path for pattern in patterns for path in _files(pattern) if path not in own]
    found = []
    for path in [*in_project, *own]:
        try:
            config = read_config(path, dialect=own.get(path), project=here)
        except ConfigError as error:
            config = ConfigFile(SourceFile(path, PLAIN, here), b"", {})
            config.error = error
        if path not in own:
            config.needs_approval = True
            config._source.check_approval = partial(approvals.check, config)
        if config.entries or config.error:
            found.append(config)
    return found


def _files(pattern: Path) -> list[Path]:
    """Only the file's name may have a `*`."""
    if "*" not in pattern.name:
        return [pattern] if os.path.isfile(pattern) else []
    paths = (pattern.parent / name for name in sorted(glob.glob(pattern.name, root_dir=pattern.parent)))
    return list(filter(os.path.isfile, paths))
