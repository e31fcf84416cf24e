"""A server that is its own provider, on version 1 or 2 of the official SDK. The argument is its port."""

import secrets
import sys
import time

from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

ADDRESS = {"host": "127.0.0.1", "port": int(sys.argv[1])}
ORIGIN = "http://{host}:{port}".format(**ADDRESS)
TABLES = {"clients": {}, "codes": {}, "access": {}, "refresh": {}}


def issue(client, scopes):
    access, refresh = secrets.token_hex(16), secrets.token_hex(16)
    TABLES["access"][access] = AccessToken(token=access, client_id=client.client_id, scopes=scopes)
    TABLES["refresh"][refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=scopes)
    return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


class Provider:
    async def get_client(self, client_id):
        return TABLES["clients"].get(client_id)

    async def register_client(self, client):
        TABLES["clients"][client.client_id] = client

    async def authorize(self, client, params):
        code = secrets.token_hex(16)
        about = {"code": code, "client_id": client.client_id, "expires_at": time.time() + 60}
        TABLES["codes"][code] = AuthorizationCode(**about, **params.model_dump(exclude={"state"}))
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return TABLES["codes"].get(code)

    async def exchange_authorization_code(self, client, code):
        return issue(client, TABLES["codes"].pop(code.code).scopes)

    async def load_refresh_token(self, client, token):
        return TABLES["refresh"].get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        return issue(client, TABLES["refresh"].pop(token.token).scopes)

    async def load_access_token(self, token):
        return TABLES["access"].get(token)

    async def revoke_token(self, token):
        del TABLES["access" if isinstance(token, AccessToken) else "refresh"][token.token]


def forget(tables: list[str]) -> str:
    for name in tables:
        TABLES[name].clear()
    return "done"


auth = AuthSettings(
    issuer_url=ORIGIN,
    resource_server_url=f"{ORIGIN}/mcp",
    required_scopes=["tools"],
    client_registration_options=ClientRegistrationOptions(enabled=True, valid_scopes=["tools"]),
    revocation_options=RevocationOptions(enabled=True),
    validate_token_resource=False,
)
options = {"auth": auth, "auth_server_provider": Provider(), "log_level": "ERROR"}
try:
    from mcp.server.mcpserver import MCPServer
except ImportError:
    from mcp.server.fastmcp import FastMCP

    server, where = FastMCP("protected", **options, **ADDRESS), {}
else:
    server, where = MCPServer("protected", **options), ADDRESS
server.tool()(forget)
server.run("streamable-http", **where)
