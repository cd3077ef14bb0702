"""The wall clock steps under a running guard. libfaketime moves it for that process alone."""

import resource
import socket
import subprocess
import time
from datetime import UTC, datetime, timedelta
from json import loads
from pathlib import Path

import pytest

from harness.guard import guard_binary, http, new_token
from harness.process import wait_for
from test_fleet import ALICE, BOB, NOT_FOUND, SERVED, get, say
from test_fleet import new_task as task_of_alice

MEMORY_CAP = 256 << 20
SETTINGS = """
limits.head_seconds = 2
peers.bob.calls_per_minute = 2
"""


class Clock:
    def __init__(self, directory):
        libraries = list(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"))
        assert libraries, "libfaketime is missing. Use tests/real/run.sh."
        self.file = directory / "offset"
        self.set("+0")
        self.env = {
            "LD_PRELOAD": str(libraries[0]),
            "FAKETIME_TIMESTAMP_FILE": str(self.file),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
        }

    def set(self, offset):
        draft = self.file.with_suffix(".new")
        draft.write_text(offset)
        draft.replace(self.file)


def test_a_step_back_changes_no_limit_owner_or_chain(sdk_agent, start_guard, tmp_path):
    clock, tokens = Clock(tmp_path), {"alice": new_token(), "bob": new_token()}
    peers = ",".join(f"{name}:{token}" for name, token in tokens.items())
    env = clock.env | {"A2A_PEER_TOKENS": peers}
    guard = start_guard(sdk_agent("py1").url, env=env, toml=SETTINGS)
    resource.prlimit(guard.child.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    descriptors = Path(f"/proc/{guard.child.pid}/fd")
    at_rest = len(list(descriptors.iterdir()))
    card = http.get(f"{guard.url}/.well-known/agent-card.json").json()
    url = next(i["url"] for i in card["supportedInterfaces"] if i["protocolBinding"] == "JSONRPC")

    def call(peer, method, **params):
        headers = {"Authorization": f"Bearer {tokens[peer]}", "A2A-Version": "1.0"}
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return http.post(url, headers=headers, json=body)

    def new_task():
        message = {"messageId": new_token(), "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        return call("alice", "SendMessage", message=message).json()["result"]["task"]["id"]

    def refusal(peer, task):
        return call(peer, "GetTask", id=task).headers.get("A2A-Guard-Refusal")

    before = new_task()
    assert refusal("bob", before) == "task_not_found"
    with socket.create_connection(("127.0.0.1", guard.port), timeout=30) as silent:
        clock.set("-1d")
        assert b" 408 " in silent.recv(4096)

    after = new_task()
    assert refusal("bob", after) == "task_not_found"
    assert 1 <= int(call("bob", "GetTask", id=after).headers["Retry-After"]) <= 61
    assert (refusal("alice", before), refusal("alice", after)) == (None, None)

    # The descriptors close on a timer, which the step must not have put off by a day.
    wait_for(lambda: len(list(descriptors.iterdir())) <= at_rest, "the descriptors to close")
    assert guard.metric("a2a_guard_open_connections") == 0
    assert guard.stop() == 0
    last = loads((guard.state_dir / "audit.jsonl").read_text().splitlines()[-1])
    assert datetime.now(UTC) - datetime.fromisoformat(last["time"]) > timedelta(hours=23)
    verify = [guard_binary(), "audit", "verify", "--state-dir", guard.state_dir]
    subprocess.run(verify, check=True, timeout=60)


@pytest.mark.parametrize("restarts", [0, 2])
def test_a_jump_ahead_deletes_no_owner(restarts, sdk_agent, start_guard, tmp_path):
    clock, agent = Clock(tmp_path), sdk_agent("js")
    env = clock.env | {"A2A_PEER_TOKENS": f"alice:{ALICE},bob:{BOB}"}
    guard = start_guard(agent.url, env=env)
    used, unused = task_of_alice(guard), task_of_alice(guard)

    clock.set("+40d")
    for _ in range(restarts):
        guard.stop()
        guard = start_guard(agent.url, guard.directory, env=env)
    assert say(guard, BOB, contextId=used["contextId"]) == NOT_FOUND
    assert get(guard, ALICE, used) == SERVED
    # Expired records are swept every five seconds.
    time.sleep(7)
    guard.stop()
    clock.set("+0")

    guard = start_guard(agent.url, guard.directory, env=env)
    for task in (used, unused):
        assert (get(guard, BOB, task), get(guard, ALICE, task)) == (NOT_FOUND, SERVED)
