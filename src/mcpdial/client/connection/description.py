"""A server's account of itself, from a discover result or a handshake."""

from collections.abc import Iterator

from msgspec import Struct

from ..._wire import names, versions
from ..._wire.codec import Json, plain
from ...errors import ProtocolError
from ...types import DiscoverResult, Implementation


class Description(Struct):
    """Empty until the server has answered."""

    wire: Json = {}
    """In the shape of a discover result."""
    info: Implementation | None = None
    declared: set[str] = set()
    """Capabilities, as dotted paths."""
    has_tasks: bool = False
    is_public: bool = False

    @classmethod
    def read(cls, name: str, version: str, wire: Json) -> "Description":
        declared = wire.get("capabilities")
        declared = declared if isinstance(declared, dict) else {}
        # PHP writes an empty object as [], and some servers write true.
        declared = {
            key: value if isinstance(value, dict) else {}
            for key, value in declared.items()
            if value is not None and value is not False
        }
        try:
            result = DiscoverResult.from_dict(wire | {"capabilities": declared})
        except ValueError as error:
            raise ProtocolError(f"{name}: its account of itself is malformed: {error}") from None
        paths = set(_paths(declared))
        if version < versions.WITH_BATCHES:
            paths.add("completions")  # that capability came later than the method
        has_tasks = f"extensions.{names.TASKS_EXTENSION}" in paths
        return cls(result.to_dict(), result.server_info, paths, has_tasks, result.cache_scope == "public")

    def as_result(self) -> DiscoverResult:
        """A copy for the user."""
        return DiscoverResult.from_dict(plain(self.wire))


def _paths(declared: Json, prefix: str = "", depth: int = 4) -> Iterator[str]:
    for name, value in declared.items():
        if value is not None and value is not False:
            yield prefix + name
            if isinstance(value, dict) and depth > 1:
                yield from _paths(value, f"{prefix}{name}.", depth - 1)
