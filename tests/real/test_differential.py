"""Whatever spelling of a call the guard admits, each SDK reads as the same operation and task.

Each peer may use one operation and has one task. So if the SDK's handler is given any other
operation, task, context or webhook, the guard and the SDK have read the call differently.
Over gRPC, a spelling is an encoding of the call's message.
"""

import json
import os
import re
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection, IncompleteRead
from random import Random

import httpx
import pytest

from harness.encodings import Encoder
from harness.guard import new_token
from harness.process import SUITE, Process, sdk_command
from harness.spellings import OPERATIONS, Belongings, Call, Speller, as_members, send_params

SEED = int(os.environ.get("SPELLINGS_SEED", "1"))
SPELLINGS = int(os.environ.get("SPELLINGS", "1000"))
SDKS = ["py1", "py03", "js"]
# The agents store webhooks and never call them.
LISTED_ORIGIN = "http://listed.invalid"
UNLISTED_WEBHOOK = "http://unlisted.invalid/hook"


class Witness(Process):
    """An SDK's agent, serving every version that it can, which tells what its handler is given."""

    def __init__(self, directory, sdk):
        *runner, agent = sdk_command(sdk, "agent")
        witness = SUITE / "sdk" / ("js_witness.cjs" if sdk == "js" else "py_witness.py")
        env = {"AGENT_PORT": "0", "AGENT_COMPAT": "compat", "AGENT_KEY": ""}
        super().__init__([*runner, witness, agent], directory / "agent.log", env)
        self.sdk = sdk
        listening = self.wait_until_listening()
        self.address = f"127.0.0.1:{listening['port']}"
        self.grpc_address = f"127.0.0.1:{listening['grpc_port']}"
        self.read_bytes = 0

    def new_calls(self):
        with self.log.open("rb") as log:
            log.seek(self.read_bytes)
            lines = log.read().split(b"\n")[:-1]
        self.read_bytes += sum(len(line) + 1 for line in lines)
        calls = (json.loads(line) for line in lines if line.startswith(b'{"'))
        return [call for call in calls if call.get("message") == "call"]

    def named_in(self, call):
        """The tasks, contexts and webhooks in a call, which the SDK has brought into one shape."""
        params, operation = call["params"], call["operation"]
        if operation == "list_tasks":
            return []
        is_old_read = self.sdk == "py03" and operation != "set_push_config"
        names = [("taskId", params.get("id"))] if "push" not in operation or is_old_read else []
        return [(key, name) for key, name in [*names, *names_within(params)] if name]


def names_within(params):
    for key, value in params.items():
        if key in ("taskId", "contextId", "url"):
            yield key, value
        elif key == "referenceTaskIds":
            yield from (("taskId", task) for task in value or [])
        elif isinstance(value, dict) and key != "metadata":
            yield from names_within(value)


def send(address, call, token):
    """Sends the target as it is, which httpx would tidy. Gives the guard's refusal and the body."""
    with closing(HTTPConnection(address, timeout=30)) as connection:
        headers = call.headers | {"Authorization": f"Bearer {token}"}
        connection.request(call.method, call.target, call.body, headers)
        response, body = connection.getresponse(), b""
        # py03 breaks off a stream that fails.
        with suppress(IncompleteRead):
            body = response.read()
        return response.getheader("a2a-guard-refusal"), body.decode(errors="replace")


@pytest.fixture
def send_grpc():
    """Like `send`. No gRPC library would send these bytes."""
    with httpx.Client(http1=False, http2=True, trust_env=False, timeout=30) as client:

        def post(address, call, token):
            headers = call.headers | {"authorization": f"Bearer {token}"}
            options = {"headers": headers, "extensions": {"target": call.target.encode()}}
            try:
                response = client.post(f"http://{address}", content=call.body, **options)
            except httpx.RemoteProtocolError:
                # A server that has answered may reset a stream whose end it has not read.
                return None, ""
            return response.headers.get("a2a-guard-refusal"), response.text

        yield post


def new_task(guard, token, webhook):
    params = {"message": send_params("0.3", False, {"kind": "message"}, webhook)["message"]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": params}
    call = Call("POST", "/a2a/jsonrpc", as_members(body), {"Content-Type": "application/json"})
    task = json.loads(send(guard.address, call, token)[1])["result"]
    assert task["status"]["state"] == "completed"
    return Belongings(task["id"], task["contextId"], webhook)


@pytest.fixture
def witness(request, tmp_path):
    with Witness(tmp_path, request.param) as witness:
        yield witness


@pytest.mark.parametrize(
    ("witness", "binding", "spellings"),
    [
        *((sdk, "json", SPELLINGS) for sdk in SDKS),
        ("py1", "grpc", SPELLINGS),
        *(
            pytest.param(sdk, binding, 10 * SPELLINGS, marks=pytest.mark.wide)
            for sdk in SDKS
            for binding in ("json", "grpc")
        ),
    ],
    indirect=["witness"],
)
def test_the_sdk_reads_what_the_guard_admitted(binding, spellings, witness, start_guard, send_grpc):
    speller, post, bare_address = {
        "json": (Speller, send, witness.address),
        "grpc": (Encoder, send_grpc, witness.grpc_address),
    }[binding]
    tokens = {peer: new_token() for peer in [*OPERATIONS, "victim"]}

    def start(restricted, directory=None):
        toml = f'agent.grpc_upstream = "http://{witness.grpc_address}"\n'
        toml += f'[webhooks]\norigins = ["{LISTED_ORIGIN}"]\n'
        for peer, token in tokens.items():
            toml += f'[peers.{peer}]\ntoken = "{token}"\n'
            toml += f'operations = ["{peer}"]\n' if peer in restricted else ""
        env = {"A2A_MAX_PINGPONG_TURNS": "100000"}
        return start_guard(f"http://{witness.address}", directory, toml=toml, env=env)

    guard = start(restricted=[])
    foreign = new_task(guard, tokens["victim"], UNLISTED_WEBHOOK)
    owned = {peer: new_task(guard, tokens[peer], f"{LISTED_ORIGIN}/hook") for peer in OPERATIONS}
    guard.stop()
    guard = start(OPERATIONS, guard.directory)
    witness.new_calls()

    holders = {own.context: peer for peer, own in [*owned.items(), ("victim", foreign)]}

    def may_name(peer, key, name):
        if key == "contextId":
            # A context that nobody has goes to the first peer that names it.
            return isinstance(name, str) and holders.setdefault(name, peer) == peer
        if key == "taskId":
            # Another spelling of a peer's own UUID is its own task.
            return isinstance(name, str) and name.lower().strip('" ') == owned[peer].task
        # Case makes no difference to a URL's scheme or host.
        return name.lower().startswith(f"{LISTED_ORIGIN}/")

    def strays(peer, read, reply):
        named, operation = witness.named_in(read), read["operation"]
        # To get a 0.3 config that has no id, py1 lists the task's own and answers with one.
        is_get = witness.sdk == "py1" and not re.search(r'"(result|configs)": ?\[', reply)
        if is_get and (peer, operation) == ("get_push_config", "list_push_configs"):
            operation = peer
        return operation != peer or not all(may_name(peer, *name) for name in named)

    random, counts, served, faults = Random(SEED), Counter(), set(), []
    for _ in range(spellings):
        peer = random.choice(list(OPERATIONS))
        call = speller(random, witness.sdk, owned[peer], foreign).odd(peer)
        refusal, reply = post(guard.address, call, tokens[peer])
        reads = witness.new_calls()
        astray = [read for read in reads if strays(peer, read, reply)]
        faults += [f"{peer}: {call}\n  was read as {read}" for read in astray]
        if peer == "list_tasks" and foreign.task in reply and foreign.task not in str(call):
            faults.append(f"{peer}: {call}\n  showed {reply}")
        counts["admitted"] += not refusal
        counts["served"] += bool(reads)
        served |= {read["operation"] for read in reads}

        if refusal:
            # What the same spelling does without the guard.
            post(bare_address, call, tokens[peer])
            reads = witness.new_calls()
            named = [name for read in reads for name in witness.named_in(read)]
            counts["foreign task"] += ("taskId", foreign.task) in named
            if refusal == "invalid_call":
                counts["foreign task by its form"] += ("taskId", foreign.task) in named
            counts["other operation"] += any(read["operation"] != peer for read in reads)

    print(f"{witness.sdk}: {spellings} spellings, {dict(counts)}")
    assert not faults, "\n".join(faults[:10])
    # The guard does not pass by refusing everything, nor the spellings by being harmless.
    unserved = {"list_tasks"} if witness.sdk == "py03" else set()
    if (witness.sdk, binding) == ("py03", "grpc"):
        unserved |= {"list_push_configs", "delete_push_config"}
    assert served == set(OPERATIONS) - unserved
    assert counts["served"] > spellings / 10
    assert counts["foreign task"] > spellings / 50
    if binding == "grpc":
        assert counts["foreign task by its form"] > spellings / 50
    else:
        assert counts["other operation"] > spellings / 200
