"""Usage: rest_server.py fastapi|httpbin. Serves a real REST API with its own description, and prints its URL."""

import socket
import sys
from typing import Annotated, Literal

import uvicorn
from fastapi import Cookie, FastAPI, Form, Header, HTTPException, Query, UploadFile
from pydantic import BaseModel
from werkzeug.serving import make_server

app = FastAPI(title="Shelf")


class Part(BaseModel):
    id: int
    note: str | None = None
    parts: list["Part"] = []


@app.put("/shelves/{id}", operation_id="put_shelf")
def put_shelf(
    id: str,
    part: Part,
    tag: Annotated[list[str], Query()],
    order: Annotated[Literal["up", "down"] | None, Query(alias="sort[by]")] = None,
    x_mood: Annotated[str | None, Header()] = None,
    flavour: Annotated[str | None, Cookie()] = None,
) -> dict[str, object]:
    return {"id": id, "part": part, "tag": tag, "order": order, "mood": x_mood, "flavour": flavour}


@app.post("/sum", operation_id="sum")
def add(numbers: list[int]) -> int:
    return sum(numbers)


@app.post("/sign", operation_id="sign")
def sign(name: Annotated[str, Form()]) -> dict[str, str]:
    return {"name": name}


@app.post("/upload", operation_id="upload")
async def upload(file: UploadFile, note: Annotated[str, Form()]) -> dict[str, object]:
    return {"name": file.filename, "type": file.content_type, "hex": (await file.read()).hex(), "note": note}


@app.get("/missing", operation_id="missing")
def missing() -> None:
    raise HTTPException(404, "no such shelf")


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"serving http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
    if sys.argv[1] == "fastapi":
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
    else:
        from httpbin import app as httpbin  # type: ignore[import-untyped]

        make_server("127.0.0.1", 0, httpbin, threaded=True, fd=listener.fileno()).serve_forever()
