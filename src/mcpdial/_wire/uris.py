"""Which resources a URI may be a part of."""

_MAX_PARENT_URI = 2048


def covering(uri: str) -> list[str]:
    """The URI, and those of the resources that it may be a part of. An update may name a part."""
    parents = [uri[:at] for at, character in enumerate(uri[:_MAX_PARENT_URI]) if character == "/"]
    return [uri, *parents, *(f"{parent}/" for parent in parents)]
