"""Real identity providers issue tokens, and the guard finds their keys by discovery."""

import base64
import json
import subprocess

import pytest

from harness import kubernetes
from harness.agent import CARD_PATH, JSONRPC_PATH, Agent
from harness.client import artifact_text
from harness.guard import http, new_token
from harness.netns import Namespace
from harness.process import SUITE, TOOLS, Process, wait_for

pytestmark = pytest.mark.wide

AUDIENCE = "https://notes.example"
NODE = ["env", f"NODE_PATH={TOOLS}/js-wide/node_modules", "node"]


def verdict(guard, token):
    """The status and the reason that a message with this token gets."""
    message = {"messageId": new_token(), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
    headers = {"Authorization": f"Bearer {token}", "A2A-Version": "1.0"}
    reply = http.post(guard.url + JSONRPC_PATH, json=body, headers=headers)
    return reply.status_code, reply.headers.get("A2A-Guard-Refusal")


def part(token, index):
    return json.loads(base64.urlsafe_b64decode(token.split(".")[index] + "=="))


class OpenIdProvider(Process):
    def __init__(self, directory):
        self.secret = new_token()
        command = [*NODE, SUITE / "sdk/oidc_provider.cjs"]
        super().__init__(command, directory / "provider.log", {"CLIENT_SECRET": self.secret})
        self.issuer = self.wait_until_listening()["issuer"]

    def token(self, algorithm="RS256", audience=AUDIENCE, scope="call", headers=None):
        form = {"grant_type": "client_credentials", "scope": scope}
        form["resource"] = f"{audience}/{algorithm}"
        client = ("billing", self.secret)
        reply = http.post(f"{self.issuer}/token", data=form, auth=client, headers=headers)
        assert reply.is_success, reply.text
        return reply.json()["access_token"]


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with OpenIdProvider(tmp_path_factory.mktemp("provider")) as provider:
        yield provider


@pytest.fixture
def guard(provider, sdk_agent, start_guard):
    settings = f"""
        auth.trusted_peers = ["jwt:billing"]
        [jwt]
        issuer = "{provider.issuer}"
        audience = "{AUDIENCE}"
        required_scopes = ["call"]
    """
    return start_guard(sdk_agent("py1").url, toml=settings)


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA", "Ed25519"])
def test_an_openid_providers_token_passes(algorithm, provider, guard, sdk_agent, sdk_client):
    token, seen = provider.token(algorithm), sdk_agent("py1").watch()
    assert part(token, 0)["alg"] == algorithm

    task = sdk_client("py1", guard.url, token=token).send("hello")

    assert artifact_text(task["artifacts"]) == "echo: hello"
    assert seen()[-1]["headers"]["a2a-guard-peer"] == "jwt:billing"


def test_the_card_leads_a_caller_to_the_provider(provider, guard):
    scheme = http.get(guard.url + CARD_PATH).json()["securitySchemes"]["openIdConnect"]
    found = http.get(scheme["openIdConnectSecurityScheme"]["openIdConnectUrl"]).json()
    assert found["token_endpoint"] == f"{provider.issuer}/token"


def test_a_token_for_something_else_is_refused(provider, guard):
    assert verdict(guard, provider.token(scope="read")) == (403, "peer_not_trusted")
    other = provider.token(audience="https://other.example")
    assert verdict(guard, other) == (401, "token_invalid")


DPOP_PROOF = """
const jose = require("jose");
jose.generateKeyPair("ES256").then(async ({ privateKey, publicKey }) => {
  const header = { alg: "ES256", typ: "dpop+jwt", jwk: await jose.exportJWK(publicKey) };
  const proof = new jose.SignJWT({ jti: crypto.randomUUID(), htm: "POST", htu: process.argv[1] });
  console.log(await proof.setProtectedHeader(header).setIssuedAt().sign(privateKey));
});
"""


def test_a_dpop_token_is_no_bearer_token(provider, guard):
    command = [*NODE, "--eval", DPOP_PROOF, f"{provider.issuer}/token"]
    token = provider.token(headers={"DPoP": subprocess.check_output(command, text=True).strip()})
    assert "jkt" in part(token, 1)["cnf"]
    assert verdict(guard, token) == (401, "token_invalid")


@pytest.fixture
def cluster(tmp_path):
    kubernetes.install()
    with Namespace() as network, network.entered(), kubernetes.api_server(tmp_path) as server:
        yield server


def test_a_kubernetes_service_accounts_token_passes(cluster, start_guard, tmp_path):
    admin, ca_file = cluster

    def create(path, name, **members):
        return admin.post(path, json={"metadata": {"name": name}} | members).raise_for_status()

    def token_of(account, *audiences):
        path = f"/api/v1/namespaces/shop/serviceaccounts/{account}/token"
        return create(path, account, spec={"audiences": audiences}).json()["status"]["token"]

    create("/api/v1/namespaces", "shop")
    for account in ["billing", "other"]:
        create("/api/v1/namespaces/shop/serviceaccounts", account)
    token, identity = token_of("billing", "notes"), "jwt.cluster:system:serviceaccount:shop:billing"
    settings = f"""
        auth.trusted_peers = ["{identity}"]
        [[jwt]]
        name = "cluster"
        issuer = "{kubernetes.URL}"
        audience = "notes"
    """
    with Agent(tmp_path, "py1") as agent:
        guard = start_guard(agent.url, toml=f'{settings}ca_file = "{ca_file}"')
        assert verdict(guard, token) == (503, "keys_unavailable")

        saved = tmp_path / "keys.json"
        saved.write_text(admin.get("/openid/v1/jwks").raise_for_status().text)
        from_file = start_guard(agent.url, toml=f'{settings}jwks_file = "{saved}"')
        assert verdict(from_file, token) == (200, None)

        create(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            "public-keys",
            roleRef={"kind": "ClusterRole", "name": "system:service-account-issuer-discovery"},
            subjects=[{"kind": "Group", "name": "system:unauthenticated"}],
        )
        wait_for(lambda: verdict(guard, token) == (200, None), "the guard to get the keys")
        assert agent.requests()[-1]["headers"]["a2a-guard-peer"] == identity
        assert verdict(guard, token_of("other", "notes")) == (403, "peer_not_trusted")
        # A pod's default token is for the API server.
        assert verdict(guard, token_of("billing")) == (401, "token_invalid")
