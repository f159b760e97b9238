"""A FastMCP server, of both eras. It serves stdio, or HTTP if it is given the argument `http`.

With `oauth BASE_URL` it serves HTTP, and is its own OAuth issuer at that URL.
"""

import asyncio
import socket
import sys
from dataclasses import dataclass

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.server.auth.providers.in_memory import InMemoryOAuthProvider
from mcp.server.auth.settings import ClientRegistrationOptions

auth = None
if sys.argv[1:2] == ["oauth"]:
    registration = ClientRegistrationOptions(enabled=True)
    auth = InMemoryOAuthProvider(base_url=sys.argv[2], client_registration_options=registration)
server = FastMCP("fastmcp", auth=auth)
cancelled: list[bool] = []


@dataclass
class Person:
    name: str


@server.tool
async def greet(ctx: Context) -> str:
    return str(await ctx.elicit("Who?", Person))


@server.tool
async def report(ctx: Context) -> str:
    await ctx.info("Working.")
    await ctx.report_progress(1, 2)
    await asyncio.sleep(0.05)
    return "Done."


@server.tool
async def remember(ctx: Context) -> str:
    await ctx.set_state("word", "kept")
    return "Done."


@server.tool
async def recall(ctx: Context) -> str:
    return str(await ctx.get_state("word"))


@server.tool
async def slow(ctx: Context) -> str:
    cancelled.clear()
    try:
        await ctx.report_progress(1, 2)
        await asyncio.sleep(60)
    except asyncio.CancelledError:
        cancelled.append(True)
        raise
    return "Done."


@server.tool
def was_cancelled() -> str:
    return "yes" if cancelled else "no"


if sys.argv[1:]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"serving http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(server.http_app(), log_level="warning")).run([listener])
else:
    server.run(show_banner=False)
