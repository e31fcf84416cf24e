"""What every shape can do."""

from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..._wire.codec import Json, decode
from ...schemas import Validator
from ...schemas.coercion import coerce


class Shape(ABC):
    """The JSON form of one type."""

    schema: Json

    @abstractmethod
    def read(self, value: Any) -> Any:
        """From JSON's own types to this one. Raises ValueError, with a text for the caller, if it does not fit."""

    @abstractmethod
    def write(self, value: Any) -> bytes:
        """As JSON. Raises ValueError if it does not fit."""

    def read_leniently(self, value: Any) -> Any:
        """As `read`, after `coerce`. That is many times slower than asking first whether it is needed."""
        if type(value) in (list, dict) and self.accepts(value):
            with suppress(ValueError):
                return self.read(value)
        return self.read(coerce(value, self.schema, self.schema))

    def accepts(self, value: Any) -> bool:
        try:
            return self._validator is not None and self._validator.accepts(value)
        except ValueError:
            return False

    def _held_to_schema(self, frame: bytes) -> bytes:
        if self._validator is not None and (faults := self._validator.faults(decode(frame))):
            raise ValueError(f"its result does not fit its annotation {faults[0]}")
        return frame

    @cached_property
    def _validator(self) -> Validator | None:
        with suppress(ValueError):  # such as a pattern that only Python knows
            return Validator(self.schema)
        return None
