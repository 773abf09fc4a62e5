"""Provides clients for the HTTP and MCP APIs."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.installation import REACH, clean_environment


def http_client(site, who="agent", **options):
    return httpx2.Client(
        base_url=site.url, headers={"Authorization": f"Bearer {site.token(who)}"}, timeout=60, **options
    )


@asynccontextmanager
async def mcp_client(site, transport, who="agent", **options):
    """Yield the official MCP client, connected over `stdio` or HTTP.

    The options `user`, `action` and `folder` configure the server's end, and the rest go to the client.
    """
    chosen = {name: options.pop(name) for name in ("user", "action", "folder") if name in options}
    if transport == "stdio":
        words = [
            *REACH[1:],
            "mcp",
            "-E",
            str(site.folder / f"{who}.env"),
            *(f"--{key}={it}" for key, it in chosen.items()),
        ]
        async with Client(
            StdioServerParameters(command=REACH[0], args=words, env=clean_environment()), **options
        ) as client:
            yield client
        return
    async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {site.token(who)}"}, timeout=60) as http:
        url = str(httpx2.URL(f"{site.url}/mcp", params=chosen or None))
        async with Client(streamable_http_client(url, http_client=http), **options) as client:
            yield client


async def use(client, tool, **arguments):
    """Call an MCP tool, and return its JSON answer with `is_error`, `images` and `links` added."""
    result = await client.call_tool(tool, arguments)
    images, links = ([each for each in result.content if each.type == kind] for kind in ("image", "resource_link"))
    return json.loads(result.content[0].text) | {"is_error": result.is_error, "images": images, "links": links}
