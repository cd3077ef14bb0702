"""What the Python client drivers share. js_client.cjs speaks the same protocol.

Each line of input is a call: {call, client, operation, request}. Calls run side by side.
A call prints {call, result} for each result or event, and ends with {call} or {call, error}.
The operation `connect` makes the client that later calls name. It takes `url`, `binding`, `token`,
and for gRPC `seconds`, the deadline of each call. `hang_up` cancels that client's open calls.
"""

import asyncio
import inspect
import json
import os
import ssl
import sys
from collections import defaultdict
from functools import cache
from pathlib import Path

import grpc
import httpx
from a2a.client import CredentialService

CALL_SECONDS = 20
TLS = ssl.create_default_context(cafile=os.environ.get("CLIENT_CA"))
if "CLIENT_CERTIFICATE" in os.environ:
    TLS.load_cert_chain(os.environ["CLIENT_CERTIFICATE"], os.environ["CLIENT_KEY"])
HTTP = httpx.AsyncClient(timeout=CALL_SECONDS, verify=TLS)


class OneToken(CredentialService):
    """The SDK asks this only for a scheme that the card requires."""

    def __init__(self, token: str | None) -> None:
        self.token = token

    async def get_credentials(self, security_scheme_name, context) -> str | None:
        return self.token


class CallOptions:
    """Gives each gRPC call a deadline, and more metadata."""

    def __init__(self, seconds: float | None, headers: dict[str, str]) -> None:
        self.seconds = seconds
        self.headers = [(name.lower(), value) for name, value in headers.items()]

    async def intercept(self, continuation, details, request):
        metadata = grpc.aio.Metadata(*details.metadata or [], *self.headers)
        return await continuation(
            details._replace(timeout=self.seconds, metadata=metadata), request
        )


# gRPC gives an interceptor only one kind of call.
class UnaryOptions(CallOptions, grpc.aio.UnaryUnaryClientInterceptor):
    intercept_unary_unary = CallOptions.intercept


class StreamOptions(CallOptions, grpc.aio.UnaryStreamClientInterceptor):
    intercept_unary_stream = CallOptions.intercept


def channel_factory(request: dict, headers: dict[str, str]):
    """A card cannot say whether gRPC has TLS, so it has if the card came with it."""

    @cache
    def channel(address: str) -> grpc.aio.Channel:
        settings = {
            "interceptors": [
                kind(request["seconds"], headers) for kind in (UnaryOptions, StreamOptions)
            ],
            # Another test's server may have had this port.
            "options": [("grpc.use_local_subchannel_pool", 1)],
        }
        if not request["url"].startswith("https:"):
            return grpc.aio.insecure_channel(address, **settings)
        paths = map(os.environ.get, ["CLIENT_CA", "CLIENT_KEY", "CLIENT_CERTIFICATE"])
        credentials = grpc.ssl_channel_credentials(
            *(path and Path(path).read_bytes() for path in paths)
        )
        return grpc.aio.secure_channel(address, credentials, **settings)

    return channel


def code_of(error: BaseException, http_code) -> int | str | None:
    """A gRPC status goes by its name."""
    for cause in (error, error.__cause__):
        if isinstance(cause, grpc.aio.AioRpcError):
            return cause.code().name
    return http_code(error)


def run(new_client, to_json, error_code) -> None:
    clients, open_calls = {}, defaultdict(list)

    async def perform(call: int, client: str, operation: str, request: dict) -> None:
        def reply(**fields) -> None:
            print(json.dumps({"call": call, **fields}), flush=True)

        if operation == "hang_up":
            for task in open_calls.pop(client):
                task.cancel()
            reply(result={})
            return reply()
        open_calls[client].append(asyncio.current_task())
        if operation == "connect":
            clients[client] = new_client()
        try:
            async with asyncio.timeout(CALL_SECONDS):
                outcome = getattr(clients[client], operation)(request)
                if inspect.isawaitable(outcome):
                    reply(result=to_json(await outcome))
                else:
                    async for event in outcome:
                        reply(result=to_json(event))
            reply()
        except Exception as error:
            # The whole of gRPC's own error has the time and the port in it.
            text = error.details() if isinstance(error, grpc.aio.AioRpcError) else str(error)
            kind, code = type(error).__name__, code_of(error, error_code)
            reply(error={"kind": kind, "message": text, "code": code})

    async def read_calls() -> None:
        async with asyncio.TaskGroup() as calls:
            while line := await asyncio.to_thread(sys.stdin.readline):
                calls.create_task(perform(**json.loads(line)))

    asyncio.run(read_calls())
