"""Usage: caller.py URL legacy|auto AUTHORIZATION CALLS. Makes the calls, and prints their texts as JSON."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult, TextContent


async def on_elicitation(context: object, params: object) -> ElicitResult:
    return ElicitResult(action="accept", content={"name": "Ada"})


async def use(url: str, mode: str, authorization: str, calls: str) -> None:
    async with (
        httpx2.AsyncClient(headers={"Authorization": authorization}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=on_elicitation) as client,
    ):
        await client.list_tools()
        results = [await client.call_tool(call["name"], call["arguments"]) for call in json.loads(calls)]
    print(json.dumps([" ".join(it.text for it in result.content if isinstance(it, TextContent)) for result in results]))


if __name__ == "__main__":
    asyncio.run(use(*sys.argv[1:]))
