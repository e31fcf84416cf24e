"""A server on version 2 of the official SDK, with its token verifier on. It marks each result with its user."""

import os
from typing import Annotated

import anyio
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.resolve import Elicit, Resolve
from pydantic import BaseModel

PORT = int(os.environ["PORT"])


class Verifier:
    async def verify_token(self, token):
        """A file of the token's name, in the working folder, says that it has expired."""
        return None if os.path.exists(token) else AccessToken(token=token, client_id=token.split("-")[2], scopes=[])


auth = AuthSettings(issuer_url=f"http://127.0.0.1:{PORT}", resource_server_url=None)
server = MCPServer("users", token_verifier=Verifier(), auth=auth, log_level="CRITICAL")


class Person(BaseModel):
    name: str


def ask_person():
    return Elicit(get_access_token().client_id, Person)


@server.tool()
async def whoami(user: str) -> str:
    return get_access_token().client_id


@server.tool()
async def slow(user: str) -> str:
    await anyio.sleep(0.2)
    return get_access_token().client_id


@server.tool()
async def ask(user: str, person: Annotated[Person, Resolve(ask_person)]) -> str:
    return person.name


@server.resource("x://mine")
async def mine() -> str:
    return get_access_token().client_id


for number in range(8):
    server.tool(name=f"only_user{number}")(whoami)

server.run("streamable-http", host="127.0.0.1", port=PORT)
