"""The same tools on either framework, with its defaults: python tools.py mcpdial|mcp [PORT [ISSUER]]"""

import os
import sys
import time
from dataclasses import dataclass

framework, port = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
issuer, url = sys.argv[3] if sys.argv[3:] else None, f"http://127.0.0.1:{port}/mcp"


def sdk_auth():
    """The SDK has no verifier, so this is the usual one: PyJWT, which keeps the keys and checks each request."""
    import jwt
    from mcp.server.auth.provider import AccessToken
    from mcp.server.auth.settings import AuthSettings

    keys = jwt.PyJWKClient(f"{issuer}/keys", cache_keys=True)

    class Verifier:
        async def verify_token(self, token):
            claims = jwt.decode(token, keys.get_signing_key_from_jwt(token), ["RS256"], audience=url, issuer=issuer)
            return AccessToken(token=token, client_id="bench", subject=claims["sub"], scopes=[], resource=url)

    settings = AuthSettings(issuer_url=issuer, resource_server_url=url, validate_token_resource=True)
    return {"auth": settings, "token_verifier": Verifier()}


if framework == "mcpdial":
    from mcpdial.server import JwtVerifier, Server

    server = Server("tools", **{"url": url, "auth": JwtVerifier(issuer)} if issuer else {})
else:
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("tools", log_level="WARNING", **sdk_auth() if issuer else {})


@dataclass
class Row:
    id: int
    title: str
    price: float
    tags: list[str]


@dataclass
class Table:
    rows: list[Row]


@server.tool()
async def double(n: int) -> int:
    return 2 * n


@server.tool()
def double_in_thread(n: int) -> int:
    return 2 * n


@server.tool()
async def table(size: int) -> Table:
    return Table([Row(n, f'The "{n}th"\nrow', n / 8, ["new", "café"]) for n in range(size)])


@server.tool()
async def echo(text: str) -> str:
    return text


@server.tool()
async def cpu_seconds() -> str:
    return str(time.process_time())


for number in range(int(os.environ.get("MORE_TOOLS", 0))):
    server.tool(name=f"echo_{number}", description=f"Says a text back. It is tool number {number}.")(echo)

if port is None:
    server.run()
elif framework == "mcpdial":
    server.run(port=port)
else:
    server.run("streamable-http", host="127.0.0.1", port=port)
