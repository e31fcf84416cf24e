"""A protected server on the official SDK, which asks the provider about each token. Arguments: port and issuer."""

import json
import sys
import time
import urllib.parse
import urllib.request

import anyio
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer

PORT, ISSUER = sys.argv[1:]
URL = f"http://127.0.0.1:{PORT}/mcp"


def introspect(token):
    form = urllib.parse.urlencode({"token": token, "client_id": "server", "client_secret": "server-secret"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{ISSUER}/token/introspection", form.encode(), 30) as answer:
        return json.load(answer)


class Verifier:
    async def verify_token(self, token):
        about = await anyio.to_thread.run_sync(introspect, token)
        if not about["active"] or about["aud"] != URL or about["exp"] < time.time():
            return None
        owner = about.get("sub", about["client_id"])
        return AccessToken(token=token, client_id=owner, scopes=about["scope"].split(), resource=about["aud"])


auth = AuthSettings(issuer_url=ISSUER, resource_server_url=URL, required_scopes=["tools"], validate_token_resource=True)
server = MCPServer("protected", log_level="WARNING", auth=auth, token_verifier=Verifier())


@server.tool()
async def whoami() -> str:
    access = get_access_token()
    return f"{access.client_id} {access.token}"


server.run("streamable-http", host="127.0.0.1", port=int(PORT))
