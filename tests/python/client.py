"""Usage: client.py URL legacy|auto. Tours the built-in server, and reports as one line of JSON."""

import asyncio
import json
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent


def text_of(result: CallToolResult) -> str:
    block = result.content[0]
    assert isinstance(block, TextContent)
    return block.text


async def tour(url: str, mode: str) -> None:
    steps: list[int] = []

    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        steps.append(int(progress))

    async with (
        httpx2.AsyncClient(headers={"Authorization": "Bearer from-a-client"}, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        countdown = await client.call_tool("countdown", {"steps": 3, "delay_ms": 20}, progress_callback=on_progress)
        report = {
            "version": client.protocol_version,
            "tools": sorted(tool.name for tool in (await client.list_tools()).tools),
            "echo": text_of(await client.call_tool("echo", {"text": "héllo"})),
            "countdown": text_of(countdown),
            "progress": steps,
            "whoami": text_of(await client.call_tool("whoami", {})),
        }
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(tour(sys.argv[1], sys.argv[2]))
