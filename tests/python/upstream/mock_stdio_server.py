"""A stdio server that does as it is told, well or badly. It needs no SDK, so it starts at once.

Its tools are `echo`, which answers with the request that it got; `hold`, which answers so only at a
`release`; `state`; `write`, which writes any text to either output; `reply`, which answers with any
text as the members of its response; `ask`, which makes a request and answers with the response; and `big`.
"""

import argparse
import fcntl
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

Json = dict[str, Any]

INFO = {"name": "mock", "version": "1.2.3", "description": "Does as it is told."}
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "logging": {}}

parser = argparse.ArgumentParser()
parser.add_argument("--modern", action="store_true")
parser.add_argument("--modern-if", type=Path, help="be modern if this file exists")
parser.add_argument("--discovery", choices=["error", "null-id", "empty", "silence", "exit"], default="error")
parser.add_argument("--start-delay", type=float, default=0)
parser.add_argument("--reads-early", action="store_true", help="take the input before the delay, as docker does")
parser.add_argument("--stubborn", action="store_true", help="start a grandchild, and end only when killed")
parser.add_argument("--describe", type=json.loads, default={}, help="members for its discovery or handshake")
parser.add_argument("--tools", type=json.loads, default=[], help="the tools that it lists")
parser.add_argument("--only-version", help="refuse any other legacy revision")
parser.add_argument("--wants-roots", action="store_true", help="ask for roots at the start, and when they change")
parser.add_argument("--lock", type=Path, help="end at once if another process has this file")
options = parser.parse_args()
if options.lock:
    fcntl.flock(os.open(options.lock, os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
is_modern = options.modern or (options.modern_if is not None and options.modern_if.exists())

seen: list[Json] = []
held: list[Json] = []
asking: dict[str, Json] = {}
pids = [os.getpid()]
cwd = str(Path.cwd())


def send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(request: Json, result: Json) -> None:
    if "capabilities" in result:
        result |= options.describe
    send(id=request["id"], result={"resultType": "complete", **result} if is_modern else result)


def answer_with_text(request: Json, value: object) -> None:
    answer(request, {"content": [{"type": "text", "text": json.dumps(value)}], "x-unknown": [1]})


def refuse(request_id: object, code: int) -> None:
    send(id=request_id, error={"code": code, "message": "Refused."})


def discover(request: Json) -> None:
    if is_modern:
        meta = {"io.modelcontextprotocol/serverInfo": INFO}
        answer(request, {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, "_meta": meta})
    elif options.discovery == "error":
        refuse(request["id"], -32602)
    elif options.discovery == "null-id":
        refuse(None, -32600)
    elif options.discovery == "empty":
        answer(request, {})
    elif options.discovery == "exit":
        sys.exit(1)


def call_tool(request: Json, params: Json) -> None:
    arguments = params.get("arguments", {})
    if (token := params.get("_meta", {}).get("progressToken")) is not None:
        send(method="notifications/progress", params={"progressToken": token, "progress": arguments.get("n", 0)})
    match params["name"]:
        case "hold":
            held.append(request)
        case "release":
            while held:
                waiting = held.pop()
                answer_with_text(waiting, waiting)
            answer_with_text(request, None)
        case "state":
            answer_with_text(request, {"pids": pids, "seen": seen, "held": held, "env": dict(os.environ), "cwd": cwd})
        case "write":
            print(arguments["text"], file=getattr(sys, arguments["to"]), flush=True)
            answer_with_text(request, None)
        case "reply":
            print(f'{{"jsonrpc":"2.0","id":{request["id"]},{arguments["text"]}}}', flush=True)
        case "ask":
            asking[key := f"q{request['id']}"] = request
            send(id=key, method=arguments["method"], params=arguments.get("params", {}))
        case "big":
            answer_with_text(request, "x" * arguments["size"])
        case _:
            answer_with_text(request, request)


def handle(request: Json) -> None:
    params = request.get("params", {})
    match request["method"]:
        case "server/discover":
            discover(request)
        case "initialize" if is_modern:
            refuse(request["id"], -32022)
        case "initialize" if options.only_version not in (None, params["protocolVersion"]):
            data = {"supported": [options.only_version]}
            send(id=request["id"], error={"code": -32602, "message": "Unsupported protocol version", "data": data})
        case "initialize":
            answer(
                request,
                {"protocolVersion": params["protocolVersion"], "capabilities": CAPABILITIES, "serverInfo": INFO},
            )
        case _ if is_modern != ("io.modelcontextprotocol/protocolVersion" in params.get("_meta", {})):
            refuse(request["id"], -32600)
        case "tools/call":
            call_tool(request, params)
        case "tools/list" if options.tools:
            answer(request, {"tools": options.tools, "ttlMs": 5, "cacheScope": "public"})
        case "resources/read":
            code = -32602 if is_modern else -32002
            send(id=request["id"], error={"code": code, "message": "Not found.", "data": {"uri": params["uri"]}})
        case "subscriptions/listen":
            held.append(request)
            tag = {"io.modelcontextprotocol/subscriptionId": request["id"]}
            accepted = {"notifications": params["notifications"], "_meta": tag}
            send(method="notifications/subscriptions/acknowledged", params=accepted)
        case "x/hold":
            held.append(request)
        case _:
            answer(request, {"got": request})


if options.stubborn:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids.append(subprocess.Popen(["sleep", "90"]).pid)
first = [sys.stdin.readline()] if options.reads_early else []
time.sleep(options.start_delay)
for lines in (first, sys.stdin):
    for line in lines:
        seen.append(message := json.loads(line))
        if "id" in message and "method" in message:
            handle(message)
        elif options.wants_roots and message.get("method", "").endswith(("/initialized", "/roots/list_changed")):
            send(id=f"roots{len(seen)}", method="roots/list")
        elif message.get("id") in asking:
            answer_with_text(asking.pop(message["id"]), message)
if options.stubborn:
    time.sleep(90)
