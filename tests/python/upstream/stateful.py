"""A legacy server that keeps state for each connection, and whose logs and requests name no call.

It speaks stdio, or with `--http` Streamable HTTP, where those messages go on the GET stream. Its tool `work`
counts its calls, logs `owner`, sleeps for `delay` seconds, and with `ask` elicits `owner`. A cancelled call goes
on, and gets no response, unless `acknowledge` makes it an error at once. Its
tool `exit` loses the connection's state.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
import uuid
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Send = Callable[[Json], None]

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("work", "exit")]


class Connection:
    def __init__(self, send_unattributed: Send, close: Callable[[], None]) -> None:
        self.send_unattributed = send_unattributed
        self.close = close
        self.instance = uuid.uuid4().hex
        self.is_closed = False
        self.owners: list[str] = []
        self.cancelled: set[object] = set()
        self.acknowledgers: dict[object, Send] = {}
        self.responses: dict[str, queue.Queue[Json]] = {}

    def handle(self, message: Json, send: Send) -> None:
        params = message.get("params", {})
        reply: Json
        match message.get("method"):
            case None:
                self.responses[message["id"]].put(message)
                return
            case "notifications/cancelled":
                self.cancelled.add(params["requestId"])
                if acknowledge := self.acknowledgers.get(params["requestId"]):
                    acknowledge({"id": params["requestId"], "error": {"code": 0, "message": "Request cancelled."}})
                return
            case _ if "id" not in message:
                return
            case "initialize":
                info = {"name": "stateful", "version": "1"}
                capabilities: Json = {"tools": {}, "logging": {}}
                reply = {"result": {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": info}}
            case "tools/list":
                reply = {"result": {"tools": TOOLS}}
            case "tools/call" if params["name"] == "exit":
                self.close()
                self.is_closed = True
                reply = {"result": {"content": []}}
            case "tools/call":
                if params["arguments"].get("acknowledge"):
                    self.acknowledgers[message["id"]] = send
                reply = {"result": self.run_work(params, send)}
            case "ping" | "logging/setLevel":
                reply = {"result": {}}
            case _:
                reply = {"error": {"code": -32601, "message": "Method not found."}}
        if message["id"] not in self.cancelled:
            send({"id": message["id"], **reply})

    def wait_for_response(self, request_id: str) -> Json:
        while not self.is_closed:
            with contextlib.suppress(queue.Empty):
                return self.responses[request_id].get(timeout=0.1)
        # Like a process that exits, a lost session ends its calls without a response.
        sys.exit()

    def run_work(self, params: Json, send: Send) -> Json:
        arguments = params["arguments"]
        owner = arguments.get("owner", "")
        self.owners.append(owner)
        report: Json = {"instance": self.instance, "count": len(self.owners), "owners": sorted(set(self.owners))}
        if (token := params.get("_meta", {}).get("progressToken")) is not None:
            progress = {"progressToken": token, "progress": 1, "message": self.instance}
            send({"method": "notifications/progress", "params": progress})
        self.send_unattributed({"method": "notifications/message", "params": {"level": "info", "data": owner}})
        time.sleep(arguments.get("delay", 0))
        if arguments.get("ask"):
            request_id = uuid.uuid4().hex
            self.responses[request_id] = queue.Queue()
            form = {"message": owner, "requestedSchema": {"type": "object", "properties": {}}}
            self.send_unattributed({"id": request_id, "method": "elicitation/create", "params": form})
            response = self.wait_for_response(request_id)
            if "error" in response:
                return {"content": [{"type": "text", "text": response["error"]["message"]}], "isError": True}
            report["answer"] = response["result"]["content"]["from"]
        return {"content": [{"type": "text", "text": json.dumps(report)}]}


def encode_message(message: Json) -> bytes:
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def serve_stdio() -> None:
    def send(message: Json) -> None:
        os.write(sys.stdout.fileno(), encode_message(message) + b"\n")

    connection = Connection(send, lambda: os._exit(1))
    for line in sys.stdin:
        threading.Thread(target=connection.handle, args=(json.loads(line), send), daemon=True).start()


sessions: dict[str, tuple[Connection, queue.Queue[Json]]] = {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, format: str, *args: Any) -> None:
        pass

    def send_head(self, status: int, session_id: str = "") -> None:
        self.send_response(status)
        if session_id:
            self.send_header("Content-Type", "text/event-stream")
            self.send_header("Mcp-Session-Id", session_id)
        self.end_headers()

    def send_event(self, message: Json) -> None:
        with contextlib.suppress(OSError):
            self.wfile.write(b"data: " + encode_message(message) + b"\n\n")

    def do_GET(self) -> None:
        session_id = self.headers.get("Mcp-Session-Id", "")
        if (session := sessions.get(session_id)) is None:
            return self.send_head(404)
        self.send_head(200, session_id)
        while True:
            self.send_event(session[1].get())

    def do_POST(self) -> None:
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        session_id = self.headers.get("Mcp-Session-Id", "")
        if message.get("method") == "initialize":
            session_id = uuid.uuid4().hex
            events: queue.Queue[Json] = queue.Queue()
            sessions[session_id] = (Connection(events.put, lambda: None), events)
        if session_id not in sessions or sessions[session_id][0].is_closed:
            return self.send_head(404 if session_id else 400)
        if "id" in message and "method" in message:
            self.send_head(200, session_id)
        else:
            self.send_head(202)
        sessions[session_id][0].handle(message, self.send_event)


class Server(ThreadingHTTPServer):
    request_queue_size = 256


if "--http" in sys.argv:
    server = Server(("127.0.0.1", 0), Handler)
    print(f"serving http://127.0.0.1:{server.server_port}/mcp", flush=True)
    server.serve_forever()
else:
    serve_stdio()
