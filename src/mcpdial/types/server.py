"""What a server says about itself, and what it offers."""

from .._wire.codec import Json
from ._value import Value, member
from .content import Annotations, Icon


class _Named(Value):
    """What a server's offerings have in common."""

    name: str
    title: str | None = None
    description: str | None = None
    icons: list[Icon] | None = None
    meta: Json | None = None


class Implementation(_Named):
    """The name and version of a client or a server."""

    version: str = ""
    website_url: str | None = None


class Capability(Value):
    """The optional parts of one capability."""

    list_changed: bool = False
    subscribe: bool = False


class ServerCapabilities(Value):
    """Each is None unless the server declared it."""

    tools: Capability | None = None
    resources: Capability | None = None
    prompts: Capability | None = None
    completions: Capability | None = None
    logging: Capability | None = None
    tasks: Json | None = None
    extensions: Json = member(default={})
    experimental: Json = member(default={})


class ToolAnnotations(Value):
    """Hints, which are only as trustworthy as the server."""

    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


class Tool(_Named):
    """A tool's definition."""

    input_schema: Json
    output_schema: Json | None = None
    annotations: ToolAnnotations | None = None
    execution: Json | None = None


class ResourceTemplate(_Named):
    """Resources whose URIs fit an RFC 6570 template."""

    uri_template: str
    mime_type: str | None = None
    annotations: Annotations | None = None


class PromptArgument(Value):
    """One argument of a prompt."""

    name: str
    title: str | None = None
    description: str | None = None
    required: bool = False


class Prompt(_Named):
    """A prompt as a list describes it."""

    arguments: list[PromptArgument] = member(default=[])
