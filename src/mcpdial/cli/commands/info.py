import inspect

from ..layout import heading, paragraph, table
from ..options import ALL, Options, server_argument, with_options
from ..output import Styled, show_json
from ..server import era_of, find_server


@with_options(*ALL)
@server_argument
def command(options: Options, server: str) -> None:
    """Show a server's identity, version, era, capabilities and instructions.

    \b
    Examples:
      mcpdial info demo
      mcpdial info https://example.com/mcp --protocol-version 2025-06-18
    """
    with find_server(server, options).connect() as client:
        identity, version, instructions = client.server_info, client.protocol_version, client.instructions
        capabilities = client.server_capabilities.to_dict()
    if options.json:
        about = {"serverInfo": identity and identity.to_dict(), "protocolVersion": version, "era": era_of(version)}
        show_json(about | {"capabilities": capabilities, "instructions": instructions})
        return
    facts = {
        "Server": f"{identity.name} {identity.version}" if identity else "(it gives no name)",
        "Title": identity and identity.title,
        "About": identity and identity.description,
        "Website": identity and identity.website_url,
        "Protocol": f"{version} ({era_of(version)})",
        "Capabilities": ", ".join(_capability(*each) for each in capabilities.items() if each[1] is not None) or "none",
    }
    rows: list[list[Styled]] = [[[(label, "bold")], text] for label, text in facts.items() if text]
    table(rows)
    if instructions:
        heading("Instructions")
        paragraph(inspect.cleandoc(instructions), 2)


def _capability(name: str, settings: object) -> str:
    features = (
        [key for key, value in settings.items() if value not in (None, False)] if isinstance(settings, dict) else []
    )
    return f"{name} ({', '.join(features)})" if features else name
