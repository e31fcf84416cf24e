"""The entries of the Skills extension."""

from .._wire.codec import Json
from ._value import Value


class SkillFile(Value):
    """One file of a skill, and what it must be."""

    uri: str
    digest: str
    size: int


class Skill(Value):
    """The entry of one skill. `resources` lists all its files, or is "dynamic" if they cannot be verified."""

    uri: str
    frontmatter: Json
    resources: list[SkillFile] | str

    @property
    def name(self) -> str:
        return str(self.frontmatter.get("name", ""))

    @property
    def description(self) -> str:
        return str(self.frontmatter.get("description", ""))
