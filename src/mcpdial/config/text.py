"""From a file on disk to plain data, with errors that give the file and the place."""

import io
import json
import re
from decimal import Decimal
from functools import cache, partial
from pathlib import Path
from typing import Any

from .._files import when_free
from .._logs import logger
from ..errors import ConfigError

# ~/.claude.json also holds histories, and can reach tens of megabytes.
MAX_FILE_BYTES = 128 << 20
# How much text a YAML file's aliases may add. A few lines of them can stand for gigabytes.
MAX_ALIASED = 1 << 20

_BACKSLASH_HINT = " In a Windows path, double each backslash or use forward slashes."
# An escape right after the root of a path, or inside one word that ends like a file's name.
_MANGLED_PATH = re.compile(
    r"(?:^|=)(?:[A-Za-z]:|\.\.?|\$\{(?:workspaceFolder|userHome)\})[\b\f\n\r\t]|^(?=[^ ]*[\b\f\r\t]\w)[^ ]*\.\w+\Z"
)
_COMMENT = r"//[^\r\n]*|/\*.*?\*/"


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        with when_free(lambda: path.open("rb")) as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > limit:
        raise ConfigError(f"{path} is over the limit of {limit >> 20} MiB.")
    return data


def to_text(data: bytes, path: Path) -> str:
    try:
        return io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8 or UTF-16. Save the file as UTF-8.") from None


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


def parse(data: bytes, path: Path) -> dict[str, Any]:
    """Fractions come as Decimal, so that `1.10` reaches a server as it was written."""
    import jsonc  # type: ignore[import-untyped]

    text = to_text(data, path)
    try:
        if path.suffix.lower() == ".toml":
            return _parse_toml(text, path)
        if is_yaml(path):
            document = _parse_yaml(text, path)
        else:
            document = jsonc.loads(text, parse_float=Decimal, object_pairs_hook=partial(unique, path))
    except json.JSONDecodeError as error:
        if not error.doc.strip():  # hosts create the file empty
            return {}
        raise ConfigError(f"{path}, {_located(text, error)}") from None
    except ConfigError:
        raise
    except (RecursionError, ValueError):
        raise ConfigError(f"{path} is nested too deeply, or has a number that is too long.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path} must hold an object, such as {{"mcpServers": {{...}}}}.')
    return document


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"line (\d+), column (\d+)", str(error))
        culprit = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
        raise ConfigError(f"{path} is not valid TOML: {error}.{_hint(str(error), culprit)}") from None


def _parse_yaml(text: str, path: Path) -> Any:
    """Scalars come as text, or as None. PyYAML's own rules would make `no` false and `010` eight, and no host's do."""
    import yaml

    @cache
    def size(part: Any) -> int:
        inner = part.value if isinstance(part, yaml.Node) else part
        return len(inner) if isinstance(inner, str) else 1 + sum(map(size, inner))

    class Loader(yaml.BaseLoader):
        """Adds merge keys and a limit on aliases."""

        def construct_document(self, node: yaml.Node) -> Any:
            if size(node) > len(text) + MAX_ALIASED:
                raise ConfigError(f"{path} has aliases that stand for over {MAX_ALIASED >> 20} MiB.")
            return super().construct_document(node)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            pairs = [(self.construct_scalar(key), self.construct_object(value)) for key, value in node.value]
            own = unique(path, pairs)
            merged = own.pop("<<", [])
            for other in merged if isinstance(merged, list) else [merged]:
                own = (other if isinstance(other, dict) else {}) | own
            return own

    Loader.add_implicit_resolver("null", re.compile(r"(?:~|null|Null|NULL|)\Z"), None)
    Loader.add_constructor("null", lambda loader, node: None)
    try:
        return yaml.load(text, Loader) or {}
    except yaml.MarkedYAMLError as error:
        # Not the library's own message, which shows the line, and with it perhaps a secret.
        problem = re.sub(r" '[^'<]{3,}'", "", error.problem or "")
        mark = error.problem_mark
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ConfigError(f"{path}{where}: this is not valid YAML: {problem}.{_yaml_hint(problem, text)}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: YAML allows no control characters.") from None


def _yaml_hint(problem: str, text: str) -> str:
    if r"'\t'" in problem:
        return " Indent with spaces."
    # YAML takes such a space for text, and stumbles only later.
    if (at := text.find("\xa0")) >= 0:
        line = text.count("\n", 0, at) + 1
        return f" Line {line} has a non-breaking space. Use plain spaces."
    return _hint(problem, "`" if text.startswith("```") else "")


def unique(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made: dict[str, Any] = {}
    for key, value in pairs:
        if key in made:
            logger.warning("%s has the key %r twice in one object. As for its host, the last one counts.", path, key)
        made[key] = value
    return made


def _located(text: str, error: json.JSONDecodeError) -> str:
    """The parser counts in the text without its comments and trailing commas. Blanking those keeps the places."""
    for ignored in (_COMMENT, r",(?=\s*[]}])"):
        pattern = rf'("(?:\\.|[^"\\])*")|{ignored}'
        text = re.sub(pattern, lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text, flags=re.DOTALL)
    try:
        json.loads(text)
    except json.JSONDecodeError as placed:
        error = placed
    hint = _hint(error.msg, text[error.pos : error.pos + 1])
    return f"line {error.lineno}, column {error.colno}: {error.msg.removesuffix(' at')}.{hint}"


def _hint(message: str, culprit: str) -> str:
    """The usual causes, in text that was typed on Windows or pasted from a page."""
    if re.search("escape|hex value", message):
        return _BACKSLASH_HINT
    if culprit == "`":
        return " Remove the ``` lines that came with the snippet."
    if culprit == "'" or not culprit.isascii():
        return f" Found {culprit!r}. Use plain spaces and straight double quotes."
    return ""


def check_backslashes(value: str, key: str) -> None:
    r"""`"C:\new\tools"` is valid JSON, and not what its author meant."""
    if _MANGLED_PATH.search(value):
        raise ValueError(f"{key} has a Windows path whose backslashes were read as escapes.{_BACKSLASH_HINT}"[:-1])
