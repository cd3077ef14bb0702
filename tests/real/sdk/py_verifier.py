"""Verifies a card with the installed a2a-sdk, 1.x or 0.3. js_verifier.cjs does the same.

Each line of input is `{url, token, binding}`. The card is read at `url`. With a `binding`,
the extended card is then read over that. The keys come from the `jku` that a signature names.
The answer is a line with `verified` and the card's name, or `rejected`.
"""

import asyncio
import json
import sys
from functools import partial

import grpc
import httpx
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from jwt import PyJWK, PyJWKSet

IS_OLD = not hasattr(types, "GetExtendedAgentCardRequest")


def key(kid: str, jku: str) -> PyJWK:
    return PyJWKSet.from_dict(KEYS_CLIENT.get(jku).json())[kid]


KEYS_CLIENT = httpx.Client(trust_env=False)
verify = create_signature_verifier(key, ["ES256"])


def channel(token: str, address: str) -> grpc.aio.Channel:
    class Bearer(grpc.aio.UnaryUnaryClientInterceptor):
        async def intercept_unary_unary(self, proceed, details, request):
            metadata = grpc.aio.Metadata(
                *(details.metadata or []), ("authorization", f"Bearer {token}")
            )
            return await proceed(details._replace(metadata=metadata), request)

    return grpc.aio.insecure_channel(address, interceptors=[Bearer()])


async def verified_card(request: dict) -> types.AgentCard:
    headers = {"Authorization": f"Bearer {request['token']}"}
    async with httpx.AsyncClient(trust_env=False, headers=headers) as http:
        card = await A2ACardResolver(http, request["url"]).get_agent_card(signature_verifier=verify)
        if not request["binding"]:
            return card
        bindings = "supported_transports" if IS_OLD else "supported_protocol_bindings"
        config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=partial(channel, request["token"]),
            **{bindings: [request["binding"]]},
        )
        client = ClientFactory(config).create(card)
        if IS_OLD:
            return await client.get_card(signature_verifier=verify)
        empty = types.GetExtendedAgentCardRequest()
        return await client.get_extended_agent_card(empty, signature_verifier=verify)


for line in sys.stdin:
    try:
        answer = f"verified {asyncio.run(verified_card(json.loads(line))).name}"
    except SignatureVerificationError:
        answer = "rejected"
    print(answer, flush=True)
