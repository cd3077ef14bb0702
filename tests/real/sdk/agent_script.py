"""What the Python agents share. js_agent.cjs behaves in the same way.

A message's text chooses the answer:
  wait         works, with an update every 50 ms, until canceled or for 30 s
  ask          stops at input-required
  leak         gives away AGENT_KEY in one artifact chunk
  leak slowly  gives it away in appended chunks of three characters
  other text   comes back after `echo: `, in two chunks

gRPC has a port of its own. With AGENT_CERTIFICATE and AGENT_TLS_KEY, a Python agent serves that
port with TLS.
"""

import asyncio
import json
import os
import socket
from pathlib import Path

import grpc
import httpx
import uvicorn

LISTENER = socket.create_server(("127.0.0.1", int(os.environ["AGENT_PORT"])))
LISTENER.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
PORT = LISTENER.getsockname()[1]
URL = f"http://127.0.0.1:{PORT}"
JSONRPC_PATH = "/a2a/jsonrpc"
REST_PATH = "/a2a/rest"
# This holds the port, which the card must name, until gRPC's own socket shares it.
GRPC_PLACE = socket.socket()
GRPC_PLACE.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
GRPC_PLACE.bind(("127.0.0.1", int(os.environ.get("AGENT_GRPC_PORT", "0"))))
GRPC_PORT = GRPC_PLACE.getsockname()[1]
GRPC_ADDRESS = f"127.0.0.1:{GRPC_PORT}"
INTERFACES = {"JSONRPC": URL + JSONRPC_PATH, "HTTP+JSON": URL + REST_PATH, "GRPC": GRPC_ADDRESS}
# Set if the agent calls its webhooks. Most tests name ones that must not be called.
PUSH_CLIENT = httpx.AsyncClient(trust_env=False) if os.environ.get("AGENT_PUSHES") else None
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


class LoggedCalls(grpc.aio.ServerInterceptor):
    """Logs each gRPC call as a request, and the end of each stream."""

    async def intercept_service(self, continuation, details):
        headers = {name: str(value) for name, value in details.invocation_metadata}
        log("request", method="POST", target=details.method, headers=headers)
        handler = await continuation(details)
        if not (handler and handler.unary_stream):
            return handler

        async def stream(request, context):
            facts = {"target": details.method, "seconds_given": context.time_remaining()}
            context.add_done_callback(lambda _: log("stream ended", **facts))
            async for event in handler.unary_stream(request, context):
                yield event

        return handler._replace(unary_stream=stream)


async def start_grpc(add_services) -> grpc.aio.Server:
    server = grpc.aio.server(interceptors=[LoggedCalls()])
    add_services(server)
    if "AGENT_CERTIFICATE" in os.environ:
        pair = [
            Path(os.environ[name]).read_bytes() for name in ("AGENT_TLS_KEY", "AGENT_CERTIFICATE")
        ]
        server.add_secure_port(GRPC_ADDRESS, grpc.ssl_server_credentials([pair]))
    else:
        server.add_insecure_port(GRPC_ADDRESS)
    await server.start()
    return server


def serve(app, add_grpc_services) -> None:
    async def logged(scope, receive, send) -> None:
        target = b"?".join(filter(None, [scope["raw_path"], scope["query_string"]])).decode()
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        log("request", method=scope["method"], target=target, headers=headers)
        await app(scope, receive, send)

    async def run() -> None:
        grpc_server = await start_grpc(add_grpc_services)
        log("listening", port=PORT, grpc_port=GRPC_PORT)
        config = uvicorn.Config(
            logged, lifespan="off", ws="none", log_level="warning", timeout_graceful_shutdown=1
        )
        await uvicorn.Server(config).serve([LISTENER])
        await grpc_server.stop(None)

    asyncio.run(run())
