"""Logs in with version 1 or 2 of the official SDK's client, in the browser that BROWSER names.

python python_sdk_login.py URL TOOL...
"""

import asyncio
import sys
import webbrowser
from contextlib import AsyncExitStack
from urllib.parse import parse_qsl, urlsplit

import mcp
from mcp.client.streamable_http import streamable_http_client


class Storage:
    tokens = client = None

    async def get_tokens(self):
        return self.tokens

    async def set_tokens(self, tokens):
        self.tokens = tokens

    async def get_client_info(self):
        return self.client

    async def set_client_info(self, client):
        self.client = client


async def version_2(stack, url):
    import httpx2
    from mcp.client.oauth import BrowserAuth

    http = await stack.enter_async_context(httpx2.AsyncClient(auth=BrowserAuth("sdk"), timeout=90))
    return await stack.enter_async_context(mcp.Client(streamable_http_client(url, http_client=http)))


async def version_1(stack, url):
    import httpx
    from mcp.client.auth import OAuthClientProvider
    from mcp.shared.auth import OAuthClientMetadata

    codes = asyncio.Queue()

    async def on_redirect(reader, writer):
        query = dict(parse_qsl(urlsplit(b"".join((await reader.readline()).split()[1:2]).decode()).query))
        if "state" in query:
            codes.put_nowait(query)
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 4\r\n\r\nDone")
        writer.close()

    async def code():
        query = await codes.get()
        assert "code" in query, query
        return query["code"], query["state"]

    async def open_page(page):
        webbrowser.open(page)

    port = (await asyncio.start_server(on_redirect, "127.0.0.1", 0)).sockets[0].getsockname()[1]
    metadata = OAuthClientMetadata(redirect_uris=[f"http://127.0.0.1:{port}/"], grant_types=["authorization_code"])
    auth = OAuthClientProvider(url, metadata, Storage(), open_page, code)
    http = await stack.enter_async_context(httpx.AsyncClient(auth=auth, timeout=90))
    streams = await stack.enter_async_context(streamable_http_client(url, http_client=http))
    session = await stack.enter_async_context(mcp.ClientSession(*streams[:2]))
    await session.initialize()
    return session


async def main(url, *tools):
    async with AsyncExitStack() as stack:
        client = await (version_2 if hasattr(mcp, "Client") else version_1)(stack, url)
        for tool in tools:
            print((await client.call_tool(tool, {})).content[0].text)


asyncio.run(main(*sys.argv[1:]))
