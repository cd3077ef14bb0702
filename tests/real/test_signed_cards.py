"""The official SDKs verify the cards that the guard signs, and reject changed ones."""

import json
import subprocess
import threading
from contextlib import ExitStack
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.agent import AGENTS, CARD_PATH
from harness.client import ROUTES
from harness.guard import http, new_token
from harness.pki import make_pair
from harness.process import SUITE, TOOLS, Process, free_port, sdk_command

ALICE = new_token()
FLOW = {"tokenUrl": "https://id.example/token", "scopes": {"read": "Reads", "none": ""}}
PARAMS = {"\uff5e": [1.0, 2, 1e21, 1e-7, 0.1 + 0.2], "😀": {"empty": [None, ""], "off": False}}
AWKWARD = {
    "name": "public",
    "description": 'Grüße, "quoted"\n\u2028\x7f',
    "version": "1",
    "provider": {"organization": "Example", "url": ""},
    "capabilities": {
        "streaming": False,
        "extensions": [{"uri": "urn:example", "required": False, "params": PARAMS}],
    },
    "defaultInputModes": ["text/plain"],
    "default_output_modes": ["text/plain"],
    "skills": [{"id": "a", "name": "A", "description": "", "tags": [], "unknown": 1}],
    "unknown": "field",
}
NEW = {
    "supportedInterfaces": [
        {"url": "http://127.0.0.1/rpc", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    ],
    "securitySchemes": {
        "key": {"apiKeySecurityScheme": {"location": "header", "name": "X-Key"}},
        "login": {"oauth2SecurityScheme": {"flows": {"clientCredentials": FLOW}}},
    },
    "securityRequirements": [{"schemes": {"key": {"list": ["read"]}}}],
}
OLD = {
    "url": "http://127.0.0.1/rpc",
    "defaultOutputModes": ["text/plain"],
    "supportsAuthenticatedExtendedCard": False,
    "securitySchemes": {
        "key": {"type": "apiKey", "in": "header", "name": "X-Key"},
        "login": {"type": "oauth2", "flows": {"password": FLOW, "clientCredentials": FLOW}},
    },
    "security": [{"key": ["read"]}],
}
CARDS = {
    "1.0": AWKWARD | NEW,
    "0.3": {k: v for k, v in (AWKWARD | OLD).items() if k != "default_output_modes"},
}
CARDS["mixed"] = CARDS["0.3"] | {"supportedInterfaces": NEW["supportedInterfaces"]}


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    """`verdict("js", url)` is what that SDK says of the card there."""
    with ExitStack() as running:

        @cache
        def verifier(sdk):
            python = [TOOLS / sdk / "bin/python", SUITE / "sdk/py_verifier.py"]
            command = sdk_command(sdk, "verifier") if sdk == "js" else python
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            log = tmp_path_factory.mktemp(sdk) / "verifier.log"
            return running.enter_context(Process(command, log, **pipes))

        def ask(sdk, url, binding=None):
            process = verifier(sdk)
            request = {"url": url, "token": ALICE, "binding": binding}
            print(json.dumps(request), file=process.child.stdin, flush=True)
            answer = process.child.stdout.readline().strip()
            if not answer:
                verifier.cache_clear()
            assert answer, f"the verifier exited:\n{process.log.read_text()}"
            return answer

        yield ask


@pytest.fixture
def signing_guard(start_guard, tmp_path):
    def start(upstream, more="", *, with_tokens=True):
        port, key = free_port(), make_pair(tmp_path, "card").key
        toml = f"public_url = 'http://127.0.0.1:{port}'\ncard.signing_key = '{key}'\n{more}"
        env = {"A2A_PEER_TOKENS": f"alice:{ALICE}"} if with_tokens else {}
        return start_guard(upstream, toml=toml, env=env, port=port)

    return start


@pytest.fixture
def serve_card():
    """`serve_card(text)` gives a URL that answers every GET with it."""
    with ExitStack() as running:

        def serve(text):
            class Handler(BaseHTTPRequestHandler):
                def do_GET(self):
                    self.send_response(200)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(text.encode())))
                    self.end_headers()
                    self.wfile.write(text.encode())

            server = running.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            running.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield serve


@pytest.mark.parametrize("with_tokens", [False, True], ids=["local", "tokens"])
@pytest.mark.parametrize("kind", AGENTS)
def test_every_client_verifies_both_cards(kind, with_tokens, sdk_agent, signing_guard, verdict):
    agent = sdk_agent(kind)
    guard = signing_guard(agent.url, agent.grpc_setting, with_tokens=with_tokens)
    routes = [route for route in ROUTES if route.agent == kind]
    got = {str(route): verdict(route.client, guard.url, route.binding) for route in routes}
    assert got == dict.fromkeys(map(str, routes), "verified extended")


@pytest.mark.parametrize("version", CARDS)
def test_an_awkward_card_verifies_until_it_is_changed(version, signing_guard, serve_card, verdict):
    guard = signing_guard(serve_card(json.dumps(CARDS[version])))
    card = http.get(guard.url + CARD_PATH).text
    for sdk in ["py1", "js"] if version == "1.0" else ["py1", "js", "py03"]:
        assert verdict(sdk, guard.url) == "verified public", sdk
        assert verdict(sdk, serve_card(card)) == "verified public", sdk
        changes = {guard.url: "http://127.0.0.1:1", "Example": "Sample", "urn:example": "urn:other"}
        # The manual says so: JavaScript verifies no scheme that is only in 0.3's shape.
        if sdk != "js" or version == "1.0":
            changes["X-Key"] = "X-Other"
        for old, new in changes.items():
            assert verdict(sdk, serve_card(card.replace(old, new))) == "rejected", (sdk, old)
