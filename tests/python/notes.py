"""Usage: notes.py PROGRAM legacy|auto. Uses the notes example over stdio, and reports as one line of JSON."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitRequestParams, ElicitResult, TextResourceContents

from client import text_of


async def tour(program: str, mode: str) -> None:
    asked: list[str] = []

    async def agree(context: object, params: ElicitRequestParams) -> ElicitResult:
        asked.append(params.message)
        return ElicitResult(action="accept", content={"sure": True})

    transport = stdio_client(StdioServerParameters(command=program, args=["stdio"]))
    async with Client(transport, mode=mode, elicitation_callback=agree) as client:
        added = await client.call_tool("add", {"text": "héllo"})
        note = (await client.read_resource("notes://1")).contents[0]
        assert isinstance(note, TextResourceContents)
        report = {
            "version": client.protocol_version,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "added": added.structured_content,
            "read": note.text,
            "deleted": text_of(await client.call_tool("delete", {"id": 1})),
            "cleared": text_of(await client.call_tool("clear", {})),
            "asked": asked,
        }
    print(json.dumps(report))


if __name__ == "__main__":
    asyncio.run(tour(sys.argv[1], sys.argv[2]))
