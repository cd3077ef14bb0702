"""What the Python client drivers share. js_client.cjs speaks the same protocol.

Each line of input is a call: {call, client, operation, request}. Calls run side by side.
A call prints {call, result} for each result or event, and ends with {call} or {call, error}.
The operation `connect` makes the client that later calls name.
"""

import asyncio
import inspect
import json
import os
import ssl
import sys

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


def run(new_client, to_json, error_code) -> None:
    clients = {}

    async def perform(call: int, client: str, operation: str, request: dict) -> None:
        def reply(**fields) -> None:
            print(json.dumps({"call": call, **fields}), flush=True)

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
            kind = type(error).__name__
            reply(error={"kind": kind, "message": str(error), "code": error_code(error)})

    async def read_calls() -> None:
        async with asyncio.TaskGroup() as calls:
            while line := await asyncio.to_thread(sys.stdin.readline):
                calls.create_task(perform(**json.loads(line)))

    asyncio.run(read_calls())
