"""SDK clients on another machine, here a second network namespace, reach the agent over TLS."""

import json
import signal
import subprocess
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache

import pytest

from harness.agent import Agent
from harness.client import BINDINGS, Client, Driver, SdkError, artifact_text, chunks
from harness.guard import Guard, guard_binary
from harness.netns import Namespace, join
from harness.pki import Authority
from harness.process import SUITE, TOOLS, clean_environment, wait_for

PORT = 9900
ISSUER, AUDIENCE = "https://provider.example", "https://agent.example"
WORKLOAD = "spiffe://example.org/planner"
SIGNATURES = ["RS256", "PS256", "ES256", "EdDSA"]
SDKS = ["py1", "py03", "js"]


class Site:
    """The agent's machine, `home`, and its callers' machine, `away`."""

    def __init__(self, directory, running):
        self.directory, self.running = directory, running
        self.home, self.away = (running.enter_context(Namespace()) for _ in range(2))
        self.address, self.away_address = join(self.home, self.away)
        self.url = f"https://{self.address}:{PORT}"
        self.authority = Authority(directory)
        self.server = self.authority.server("guard", self.address)
        with self.home.entered():
            self.agent = running.enter_context(Agent(directory, "js-compat"))
        self.driver = cache(self.start_driver)

    def start_driver(self, sdk, pair):
        ca = str(self.authority.certificate)
        env = {"CLIENT_CA": ca, "NODE_EXTRA_CA_CERTS": ca}
        if pair:
            env |= {"CLIENT_CERTIFICATE": str(pair.certificate), "CLIENT_KEY": str(pair.key)}
        directory = self.directory / f"{sdk}-{pair and pair.key.stem}"
        directory.mkdir()
        with self.away.entered():
            return self.running.enter_context(Driver(directory, sdk, env))

    def client(self, token=None, *, sdk="py1", binding="JSONRPC", pair=None):
        return Client(self.driver(sdk, pair), self.url, binding, token)

    def assert_served(self, client, identity):
        seen = self.agent.watch()
        assert artifact_text(client.send("hello")["artifacts"]) == "echo: hello"
        assert artifact_text(chunks(client.stream("again"))) == "echo: again"
        assert [request["headers"]["a2a-guard-peer"] for request in seen()] == [identity] * 2
        assert not any("authorization" in request["headers"] for request in seen())

    def assert_refused(self, client, status=401):
        seen = self.agent.watch()
        with pytest.raises(SdkError) as raised:
            client.send("hello")
        assert (raised.value.code, seen()) == (status, [])


class Operator:
    """Works at `home`, on one settings file and one guard."""

    def __init__(self, site, directory, running):
        self.site, self.directory, self.running = site, directory, running
        self.config = directory / "guard.toml"

    def configure(self, top="", rest=""):
        certificate, key = self.site.server
        top = self.site.agent.grpc_setting + top
        self.config.write_text(
            f'{top}\n[tls]\ncertificate = "{certificate}"\nkey = "{key}"\n{rest}'
        )

    def peer(self, *arguments):
        command = [guard_binary(), "peer", *arguments, "--config", self.config]
        return self.site.home.run(*command, "--state-dir", self.directory / "state").stdout.strip()

    def start(self):
        args = ["--config", self.config, "--listen", f"{self.site.address}:{PORT}"]
        self.guard = self.running.enter_context(
            Guard(self.directory, self.site.agent.url, args=args)
        )
        self.running.callback(lambda: print(self.guard.log.read_text()))
        return self.guard

    def reload(self):
        earlier = len(self.guard.records("reloaded"))
        self.guard.child.send_signal(signal.SIGHUP)
        wait_for(lambda: len(self.guard.records("reloaded")) > earlier, "the reload")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as running:
        yield Site(tmp_path_factory.mktemp("site"), running)


@pytest.fixture
def operator(site, tmp_path):
    with site.home.entered(), ExitStack() as running:
        yield Operator(site, tmp_path, running)


def sleep_until(moment):
    time.sleep(max(0, moment - time.time()))


@pytest.mark.parametrize("binding", BINDINGS)
@pytest.mark.parametrize("sdk", SDKS)
def test_a_token_from_peer_add_reaches_the_agent(sdk, binding, site, operator):
    operator.configure()
    token = operator.peer("add", "alice")
    guard = operator.start()

    site.assert_served(site.client(token, sdk=sdk, binding=binding), "alice")

    guard.assert_refused()


def test_a_revoked_token_is_refused_after_a_reload(site, operator):
    operator.configure()
    tokens = [operator.peer("add", name) for name in ("alice", "bob")]
    guard = operator.start()
    alice, bob = map(site.client, tokens)
    site.assert_served(alice, "alice")

    operator.peer("revoke", "alice")
    operator.reload()

    site.assert_refused(alice)
    site.assert_served(bob, "bob")

    operator.peer("revoke", "bob")
    operator.reload()

    site.assert_refused(bob)
    site.assert_refused(site.client())
    guard.assert_refused(token_invalid=2, token_missing=1)
    assert {line["address"] for line in guard.records("refused")} == {site.away_address}


def test_an_expired_token_is_refused(site, operator):
    operator.configure()
    token = operator.peer("add", "alice", "--expires", "1h")
    guard = operator.start()
    site.assert_served(site.client(token), "alice")

    # Nothing has to happen before this moment but the command itself.
    end = int(time.time()) + 8
    soon = datetime.fromtimestamp(end, UTC).isoformat()
    token = operator.peer("add", "bob", "--expires", soon)
    operator.reload()
    sleep_until(end)

    site.assert_refused(site.client(token))
    guard.assert_refused(token_expired=1)


def test_a_client_certificate_is_a_credential(site, operator):
    trusted = f'auth.trusted_peers = ["cert:{WORKLOAD}"]'
    operator.configure(trusted, f'client_ca = "{site.authority.certificate}"')
    guard = operator.start()
    planner = site.client(pair=site.authority.client("planner", WORKLOAD))
    # Of the same name as the real one, so that the client offers its certificate.
    impostor = Authority(operator.directory).client("impostor", WORKLOAD)

    site.assert_served(planner, f"cert:{WORKLOAD}")
    site.assert_refused(site.client(pair=impostor))
    site.assert_refused(site.client())

    operator.configure("auth.trusted_peers = []", f'client_ca = "{site.authority.certificate}"')
    operator.reload()

    site.assert_refused(planner, 403)
    guard.assert_refused(token_invalid=1, token_missing=1, peer_not_trusted=1)


@pytest.mark.parametrize(
    "sdk", ["js", *(pytest.param(sdk, marks=pytest.mark.wide) for sdk in ("py1", "py03"))]
)
def test_a_client_certificate_is_a_credential_over_grpc(sdk, site, operator):
    trusted = f'auth.trusted_peers = ["cert:{WORKLOAD}"]'
    operator.configure(trusted, f'client_ca = "{site.authority.certificate}"')
    guard = operator.start()
    planner, other, nobody = (
        site.client(sdk=sdk, binding="GRPC", pair=pair)
        for pair in (
            site.authority.client(f"{sdk}-planner", WORKLOAD),
            site.authority.client(f"{sdk}-other", "spiffe://example.org/other"),
            None,
        )
    )

    site.assert_served(planner, f"cert:{WORKLOAD}")
    site.assert_refused(other, "PERMISSION_DENIED")
    site.assert_refused(nobody, "UNAUTHENTICATED")
    guard.assert_refused(peer_not_trusted=1, token_missing=1)


def order(algorithm="RS256", **claims):
    usual = {"iss": ISSUER, "aud": AUDIENCE, "sub": "alice", "exp": int(time.time()) + 3600}
    return {"algorithm": algorithm, "claims": usual | claims}


def trust_a_provider(operator, orders):
    """Starts the guard on a new provider's keys, and returns that provider's tokens."""
    command = [TOOLS / "pyjwt/bin/python", SUITE / "sdk/pyjwt_issuer.py"]
    output = subprocess.check_output(
        command, input=json.dumps(orders), env=clean_environment(), text=True
    )
    issued = json.loads(output)
    (operator.directory / "jwks.json").write_text(json.dumps(issued["jwks"]))
    provider = f'[jwt]\nissuer = "{ISSUER}"\naudience = "{AUDIENCE}"\njwks_file = "jwks.json"'
    operator.configure('auth.trusted_peers = ["jwt:alice"]', f"{provider}\nleeway_seconds = 0")
    operator.start()
    return issued["tokens"]


def test_a_jwt_from_pyjwt_is_a_credential(site, operator):
    tokens = trust_a_provider(operator, {name: order(name) for name in SIGNATURES})

    for name in SIGNATURES:
        site.assert_served(site.client(tokens[name]), "jwt:alice")
    site.assert_served(site.client(tokens["RS256"], sdk="js"), "jwt:alice")

    operator.guard.assert_refused()


def test_a_jwt_is_a_credential_over_grpc(site, operator):
    orders = {"right": order(), "forged": order("none"), "untrusted": order(sub="bob")}
    tokens = trust_a_provider(operator, orders)

    for sdk in SDKS:
        right, forged, untrusted = (site.client(tokens[o], sdk=sdk, binding="GRPC") for o in orders)
        site.assert_served(right, "jwt:alice")
        site.assert_refused(forged, "UNAUTHENTICATED")
        site.assert_refused(untrusted, "PERMISSION_DENIED")

    operator.guard.assert_refused(token_invalid=len(SDKS), peer_not_trusted=len(SDKS))


def test_a_jwt_that_is_not_the_providers_word_for_this_agent_is_refused(site, operator):
    wrong = {
        "no signature": order("none"),
        "HMAC under the public key": order("HS256"),
        "another audience": order(aud="https://other.example"),
        "another issuer": order(iss="https://other.example"),
    }
    others = {"right": order(), "untrusted": order(sub="bob")}
    tokens = trust_a_provider(operator, wrong | others)

    for name in wrong:
        site.assert_refused(site.client(tokens[name]))
    site.assert_refused(site.client(tokens["untrusted"]), 403)

    site.assert_served(site.client(tokens["right"]), "jwt:alice")
    operator.guard.assert_refused(token_invalid=len(wrong), peer_not_trusted=1)


def test_a_jwt_that_has_been_accepted_still_expires(site, operator):
    # Tokens that end a second apart: however slow the start, one is good now and ends soon.
    now = int(time.time())
    tokens = trust_a_provider(operator, {end: order(exp=end) for end in range(now, now + 120)})
    site.client()
    end = int(time.time()) + 8
    client = site.client(tokens[str(end)])
    client.send("hello")

    sleep_until(end + 1)

    site.assert_refused(client)
    operator.guard.assert_refused(token_expired=1)
