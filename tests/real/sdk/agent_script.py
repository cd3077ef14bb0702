"""What the Python agents share. js_agent.cjs behaves in the same way.

A message's text chooses the answer:
  wait         works, with an update every 50 ms, until canceled or for 30 s
  ask          stops at input-required
  leak         gives away AGENT_KEY in one artifact chunk
  leak slowly  gives it away in appended chunks of three characters
  other text   comes back after `echo: `, in two chunks
"""

import asyncio
import json
import os
import socket

import uvicorn

LISTENER = socket.create_server(("127.0.0.1", int(os.environ["AGENT_PORT"])))
LISTENER.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
PORT = LISTENER.getsockname()[1]
URL = f"http://127.0.0.1:{PORT}"
JSONRPC_PATH = "/a2a/jsonrpc"
REST_PATH = "/a2a/rest"
# Only advertised: nothing serves gRPC.
INTERFACES = {"JSONRPC": URL + JSONRPC_PATH, "HTTP+JSON": URL + REST_PATH, "GRPC": "127.0.0.1:1"}
CARD_BASICS = {
    "description": "Answers the guard's tests.",
    "version": "1.0.0",
    "documentation_url": f"{URL}/docs",
    "default_input_modes": ["text/plain"],
    "default_output_modes": ["text/plain"],
}
SKILL = {"id": "echo", "name": "Echo", "description": "Repeats a message.", "tags": ["test"]}


def reply_chunks(text: str) -> list[str]:
    leak = f"The key is {os.environ['AGENT_KEY']} so keep it safe."
    if text == "leak":
        return [leak]
    if text == "leak slowly":
        return [leak[start : start + 3] for start in range(0, len(leak), 3)]
    return ["echo: ", text]


async def answer(text: str, updater, text_part) -> None:
    await updater.start_work()
    if text == "wait":
        for _ in range(600):
            await asyncio.sleep(0.05)
            await updater.start_work()
    if text == "ask":
        await updater.requires_input()
        return
    chunks = reply_chunks(text)
    for number, chunk in enumerate(chunks, 1):
        await updater.add_artifact(
            [text_part(chunk)], "reply", append=number > 1, last_chunk=number == len(chunks)
        )
    await updater.complete()


def log(message: str, **fields) -> None:
    print(json.dumps({"message": message, **fields}), flush=True)


def serve(app) -> None:
    async def logged(scope, receive, send) -> None:
        target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        log("request", method=scope["method"], target=target, headers=headers)
        await app(scope, receive, send)

    log("listening", port=PORT)
    config = uvicorn.Config(
        logged, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([LISTENER])
