import inspect

from ..._wire.versions import is_stateless
from ..completing import server_argument
from ..layout import heading, paragraph, table
from ..options import ALL, Options, with_options
from ..output import show_json
from ..schemas import as_dict
from ..server import find_server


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
    era = "stateless" if is_stateless(version) else "legacy"
    if options.json:
        about = {"serverInfo": identity and identity.to_dict(), "protocolVersion": version, "era": era}
        show_json(about | {"capabilities": capabilities, "instructions": instructions})
        return
    facts = {
        "Server": f"{identity.name} {identity.version}" if identity else "(it gives no name)",
        "Title": identity and identity.title,
        "About": identity and identity.description,
        "Website": identity and identity.website_url,
        "Protocol": f"{version} ({era})",
        "Capabilities": ", ".join(_capability(*each) for each in capabilities.items() if each[1] is not None) or "none",
    }
    table([[[(label, "bold")], text] for label, text in facts.items() if text])
    if instructions:
        heading("Instructions")
        paragraph(inspect.cleandoc(instructions), 2)


def _capability(name: str, settings: object) -> str:
    features = [key for key, value in as_dict(settings).items() if value not in (None, False)]
    return f"{name} ({', '.join(features)})" if features else name
