"""The same tools on either framework, with its defaults: python tools.py mcpdial|mcp [PORT]

In the environment, MORE_TOOLS adds that many, WIDE adds those that need Pydantic or a context, ISSUER asks for its
tokens, and STORE names a Redis.
"""

import os
import sys
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Literal

framework, port = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else None
issuer, url = os.environ.get("ISSUER"), f"http://127.0.0.1:{port}/mcp"
LINE = 'She said, "the café is shut."\n\tSo we left, and walked home along the river.\n'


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


def our_auth():
    from mcpdial.server import JwtVerifier

    return {"url": url, "auth": JwtVerifier(issuer)}


if framework == "mcpdial":
    from mcpdial.server import Context, Server

    server = Server("tools", store=os.environ.get("STORE"), **our_auth() if issuer else {})
else:
    from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve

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


# Made once, so that the time is the framework's.
@cache
def table_of(size):
    return Table([Row(n, f'The "{n}th"\nrow', n / 8, ["new", "café"]) for n in range(size)])


@cache
def text_of(size):
    return (LINE * (size // len(LINE) + 1))[:size]


@server.tool()
async def double(n: int) -> int:
    return 2 * n


@server.tool()
def double_in_thread(n: int) -> int:
    return 2 * n


@server.tool()
async def table(size: int) -> Table:
    return table_of(size)


@server.tool()
async def text(size: int) -> str:
    return text_of(size)


@server.tool()
async def echo(text: str) -> str:
    return text


async def search(query: str, limit: int = 10, exact: bool = False) -> str:
    return query


for number in range(int(os.environ.get("MORE_TOOLS", 0))):
    server.tool(name=f"search_{number}", description=f'Finds "records" in collection {number}.\nBest first.')(search)

if os.environ.get("WIDE"):
    from pydantic import BaseModel, Field

    class Item(BaseModel):
        name: str = Field(max_length=100)
        count: int = Field(gt=0)
        size: Literal["small", "large"]
        note: str | None = None

    class Order(BaseModel):
        customer: str
        items: list[Item]

    class Sure(BaseModel):
        yes: bool

    @server.tool()
    async def place(order: Order) -> int:
        return len(order.items)

    if framework == "mcpdial":

        @server.tool()
        async def confirm(context: Context) -> bool:
            return (await context.elicit("Are you sure?", into=Sure)).yes

        @server.tool()
        async def announce() -> None:
            server.changed("tools")

        server.tool(double, name="double_as_task", task=True)
    else:

        async def ask() -> Elicit[Sure]:
            return Elicit("Are you sure?", Sure)

        @server.tool()
        async def confirm(sure: Annotated[Sure, Resolve(ask)]) -> bool:
            return sure.yes

        @server.tool()
        async def announce(context: Context) -> None:
            await context.notify_tools_changed()


if port is None:
    server.run()
elif framework == "mcpdial":
    server.run(port=port)
else:
    server.run("streamable-http", host="127.0.0.1", port=port)
