"""Fills in an entry's references to variables, inputs and files. What comes in is never expanded again."""

import os
import re
from collections.abc import Callable, Collection, Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeAlias

from .._secrets import SECRET_NAME
from ..errors import printable
from .dialects import as_list
from .source import SourceFile

# ${NAME}, ${kind:name}, and either with `:-default`. A shell's other forms, like ${1} or ${name:0:3}, are just text.
_BRACED = (
    r"\$\{(?:(?P<kind>[a-z][A-Za-z]*):(?![-=?+ ]|\d+[:}]))?(?P<name>(?(kind)[^{}]+?|(?:[A-Za-z_][\w.]*|/)))"
    r"(?::-(?P<default>(?:[^{}]|\{[^{}]*\})*))?\}"
)


class ConfigInput(NamedTuple):
    """A value that a VS Code file asks its user for. `options` are the choices, if it is a choice."""

    id: str
    description: str = ""
    is_secret: bool = False
    default: str | None = None
    options: tuple[str, ...] = ()


InputHandler: TypeAlias = Callable[[ConfigInput], str | None]


class Expander:
    """Fills in references, or raises ValueError. `secrets` collects the values that must not be shown."""

    def __init__(self, source: SourceFile, on_input: InputHandler | None = None, *, is_process: bool = False) -> None:
        self._source = source
        self._on_input = on_input
        forms = _BRACED if is_process and not source.dialect.expands else f"{_BRACED}|{source.dialect.variables}"
        self._pattern = re.compile(forms, re.ASCII)
        self._answers: dict[str, str] = {}
        self.secrets: list[str] = []
        self.own: Mapping[str, str] = {}
        """The entry's own environment, once it is known."""
        self.kept: Collection[str] = ()
        """Names whose references are left for the server to fill in."""
        folder = str(source.folder)
        self._built_in = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "CLAUDE_PLUGIN_ROOT", "CLAUDE_PROJECT_DIR"), folder),
            "workspacePath": folder,
            "extensionPath": str(source.path.parent),
            "workspaceFolderBasename": source.folder.name,
            "userHome": str(Path.home()),
            "pathSeparator": os.sep,
            "/": os.sep,
        }

    def __call__(self, text: str) -> str:
        return self._pattern.sub(self._fill, text)

    def files_in(self, text: str) -> list[str]:
        files = []
        for found in self._pattern.finditer(text):
            kind, name = _parts(found.groupdict())
            files += [self._beside(name)] if kind == "file" else self.files_in(found["default"] or "")
        return files

    def _beside(self, name: str) -> str:
        return os.path.join(self._source.path.parent, os.path.expanduser(name))

    def _fill(self, found: re.Match[str]) -> str:
        groups = found.groupdict()
        kind, name = _parts(groups)
        if groups.get("escaped"):
            return found["escaped"]
        if groups.get("foreign"):
            raise ValueError(f"{found[0]} starts something that only its host can fill in. Use a variable instead")
        if groups.get("required") and not self._look_up(name):
            raise ValueError(f"the environment variable {name} is not set, or is empty")
        if kind in ("input", "inputs"):
            return self._input(name)
        if kind in ("secrets", "file"):
            value = self._source.read_included(self._beside(name)).strip() if kind == "file" else self.variable(name)
            self.secrets.append(value)
            return value
        if kind is None and name in self._built_in:
            return self._built_in[name]
        if kind is None and name in self.kept:
            return found[0]
        if kind not in (None, "env"):
            raise ValueError(f"${{{kind}:{name}}} is something that only its editor can fill in")
        if found["default"] is not None and not self._look_up(name):
            return self(found["default"])
        return self.variable(name)

    def _look_up(self, name: str) -> str | None:
        tables = chain([self.own], map(self._source.read_env_file, self._source.variable_files()), [os.environ])
        return next((table[name] for table in tables if name in table), None)

    def variable(self, name: str) -> str:
        value = self._look_up(name)
        if value is None:
            raise ValueError(f"the environment variable {name} is not set")
        if re.search(rf"{SECRET_NAME}(?![A-Za-z])", name):
            self.secrets.append(value)
        return value

    def _input(self, name: str) -> str:
        if name not in self._answers:
            asked = self._describe(name)
            answer = self._on_input(asked) if self._on_input else None
            if answer is None:
                raise ValueError(f"it needs the input {name!r}, and no value was given for that")
            if not isinstance(answer, str):
                raise ValueError(f"on_input must return text for {name!r}, not a {type(answer).__name__}")
            self._answers[name] = answer
            if asked.is_secret:
                self.secrets.append(answer)
        return self._answers[name]

    def _describe(self, name: str) -> ConfigInput:
        declared = self._source.inputs.get(name, {})
        default = declared.get("default")
        choices = [each.get("value") if isinstance(each, dict) else each for each in as_list(declared.get("options"))]
        return ConfigInput(
            name,
            printable(str(declared.get("description") or "")),
            bool(declared.get("password")),
            None if default is None else str(default),
            tuple(map(str, choices)),
        )


def _parts(groups: Mapping[str, str]) -> tuple[str | None, str]:
    name = next(filter(None, map(groups.get, ("name", "name2", "bare", "required"))), "")
    return groups["kind"] or groups.get("kind2"), name
