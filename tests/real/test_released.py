"""The stores that release 9bae680 wrote, as every kind of owner finds them. See tests/released."""

import base64
import json
import shutil
import ssl
import struct
import subprocess
import time
import uuid

import httpx
import pytest

from harness.agent import CARD_PATH, JSONRPC_PATH
from harness.guard import new_token
from harness.pki import Authority
from harness.process import SUITE
from harness.redis import Redis

RELEASE = SUITE.parent / "released/9bae680"
OWNERS = ["alice", "bob", "(shared token)", "jwt:carol", "cert:spiffe://example.org/dave"]
TURNS = 4
# A window is a list of these: a time in microseconds, and a number of calls.
BURST = struct.Struct(">dI")


def fixture(name):
    return json.loads((RELEASE / name).read_text())


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def issue_jwt(directory, subject):
    """Writes a new provider's key to keys.json, and gives a token that it signed."""

    def openssl(*arguments):
        return subprocess.check_output(["openssl", *arguments], cwd=directory)

    openssl("genpkey", "-algorithm", "ed25519", "-out", "provider.key")
    public = openssl("pkey", "-in", "provider.key", "-pubout", "-outform", "DER")[-32:]
    key = {"kty": "OKP", "crv": "Ed25519", "x": base64url(public)}
    (directory / "keys.json").write_text(json.dumps({"keys": [key]}))
    claims = {"iss": "https://login.example", "aud": "agent", "sub": subject}
    parts = [{"alg": "EdDSA"}, claims | {"exp": int(time.time()) + 3600}]
    signed = ".".join(base64url(json.dumps(part).encode()) for part in parts)
    (directory / "signed").write_text(signed)
    signature = openssl("pkeyutl", "-sign", "-rawin", "-inkey", "provider.key", "-in", "signed")
    return f"{signed}.{base64url(signature)}"


class Callers:
    """New credentials for each of OWNERS, and the settings that let them in."""

    def __init__(self, directory):
        authority = Authority(directory)
        server = authority.server("guard", "127.0.0.1")
        alice, bob, shared = new_token(), new_token(), new_token()
        self.tokens = dict(
            zip(OWNERS, [alice, bob, shared, issue_jwt(directory, "carol"), None], strict=True)
        )
        self.anonymous = ssl.create_default_context(cafile=authority.certificate)
        self.certified = ssl.create_default_context(cafile=authority.certificate)
        self.certified.load_cert_chain(*authority.client("dave", "spiffe://example.org/dave"))
        self.settings = f"""
            auth.bearer_token = "{shared}"
            peers.alice.token = "{alice}"
            peers.bob.token = "{bob}"
            tls.certificate = "{server.certificate}"
            tls.key = "{server.key}"
            tls.client_ca = "{authority.certificate}"
            jwt.issuer = "https://login.example"
            jwt.audience = "agent"
            jwt.jwks_file = "{directory}/keys.json"
        """

    def request(self, guard, token, method, path, *, certified=False, call=None):
        """The reason for the guard's refusal, or None if the agent answered."""
        headers = {"A2A-Version": "1.0"} | ({"Authorization": f"Bearer {token}"} if token else {})
        response = httpx.request(
            method,
            f"https://{guard.address}{path}",
            json=call,
            headers=headers,
            verify=self.certified if certified else self.anonymous,
            trust_env=False,
            timeout=30,
        )
        reason = response.headers.get("A2A-Guard-Refusal")
        assert reason or response.status_code == 200, response.text
        return reason

    def call(self, guard, owner, method, **params):
        call = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        token = self.tokens[owner]
        return self.request(guard, token, "POST", JSONRPC_PATH, certified=not token, call=call)

    def say(self, guard, owner, **ids):
        message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": "hi"}]}
        return self.call(guard, owner, "SendMessage", message=message | ids)


@pytest.fixture
def callers(tmp_path):
    return Callers(tmp_path)


@pytest.fixture
def redis(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def join(sdk_agent, start_guard, callers, redis):
    """Starts a guard on `redis`. The long deadline is for a busy machine."""

    def start(settings, **env):
        toml = f"{callers.settings}store.deadline_milliseconds = 15000\n{settings}"
        return start_guard(sdk_agent("js").url, toml=toml, env=env, args=["--store", redis.url])

    return start


def restore(redis):
    """Writes every key as the release left it, with each time moved on as if that were now."""
    dump = fixture("shared-store.json")
    shift = time.time() * 1e6 - dump["dumped_at_microseconds"]
    for key in dump["keys"]:
        if "text" in key:
            redis.ask("SET", key["name"], key["text"])
        elif "hex" in key:
            bursts = BURST.iter_unpack(bytes.fromhex(key["hex"]))
            window = b"".join(BURST.pack(round(at + shift), calls) for at, calls in bursts)
            # An argument cannot hold a zero byte, so a script writes the value.
            write = "redis.call('SET', KEYS[1], string.char(unpack(ARGV)))"
            redis.ask("EVAL", write, "1", key["name"], *map(str, window))
        else:
            for member, score in key["sorted_set"].items():
                redis.ask("ZADD", key["name"], str(round(score + shift)), member)
        assert redis.ask("EXPIRE", key["name"], str(key["seconds_to_live"])) == ["1"]


def assert_conversations_go_on(guard, callers):
    conversations = fixture("conversations.json")
    assert {conversation["owner"] for conversation in conversations} == set(OWNERS)
    for conversation in conversations:
        owner, task, context = (conversation[name] for name in ["owner", "task", "context"])
        # The others come first: an owner's call would record a lost context again.
        for other in set(OWNERS) - {owner}:
            assert callers.call(guard, other, "GetTask", id=task) == "task_not_found", conversation
            assert callers.say(guard, other, contextId=context) == "task_not_found", conversation
        assert callers.call(guard, owner, "GetTask", id=task) is None, conversation
        # A message that names only the task counts in the task's context.
        assert callers.say(guard, owner, taskId=task) is None, conversation
        left = TURNS - conversation["turns"] - 1
        reasons = [callers.say(guard, owner, contextId=context) for _ in range(left + 1)]
        assert reasons == [None] * left + ["turn_limit"], conversation


def test_the_embedded_store_keeps_every_kind_of_owner(sdk_agent, start_guard, callers, tmp_path):
    shutil.copytree(RELEASE / "embedded-store", tmp_path / "state")
    # The records hold the time of their last use, so they get the longest life.
    settings = f"limits.turns_per_context = {TURNS}\nownership.expire_seconds = {2**32 - 1}"
    guard = start_guard(sdk_agent("js").url, tmp_path, toml=callers.settings + settings)
    assert_conversations_go_on(guard, callers)


def test_the_shared_store_keeps_every_owner_and_turn(redis, join, callers):
    restore(redis)
    assert_conversations_go_on(join(f"limits.turns_per_context = {TURNS}"), callers)


def test_the_shared_store_keeps_what_callers_used_of_their_allowances(redis, join, callers):
    used = fixture("shared-store.json")["used"]
    guard = join(
        f"limits.public_calls_per_minute = {used['public_calls'] + 1}\n"
        f"limits.wrong_tokens_per_minute = {used['wrong_tokens'] + 1}\n",
        A2A_RATE_LIMIT=str(used["calls_of_each_owner"] + 1),
    )
    restore(redis)
    for owner in OWNERS:
        assert [callers.say(guard, owner) for _ in range(2)] == [None, "rate_limited"], owner
    cards = [callers.request(guard, None, "GET", CARD_PATH) for _ in range(2)]
    assert cards == [None, "rate_limited"]
    guesses = [callers.request(guard, "wrong", "POST", JSONRPC_PATH, call={}) for _ in range(2)]
    assert guesses == ["token_invalid", "auth_throttled"]
