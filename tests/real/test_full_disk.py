"""A full disk costs audit records, which are counted, and only the calls that need an owner."""

import errno
import json
import os
import subprocess

import pytest

from harness.agent import CARD_PATH
from harness.guard import guard_binary, http
from harness.process import wait_for
from test_fleet import ALICE, BOB, SERVED, UNAVAILABLE, get, is_ready, new_task, say

LOST = "a2a_guard_audit_records_lost_total"


def as_root(*command):
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    subprocess.run([*sudo, *command], check=True, timeout=60)


@pytest.fixture
def small_disk(tmp_path):
    """A guard's state directory, on a file system of 1 MiB."""
    state = tmp_path / "state"
    state.mkdir()
    as_root("mount", "-t", "tmpfs", "-o", f"size=1m,mode=700,uid={os.geteuid()}", "tmpfs", state)
    yield state
    as_root("umount", "--lazy", state)


def fill(disk):
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        (disk / "filler").write_bytes(bytes(2 << 20))


def audit(state, *arguments):
    command = [guard_binary(), "audit", *arguments, "--state-dir", state]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, text=True, timeout=60).stdout


def counted(state, verdict):
    records = map(json.loads, audit(state, "show", "--json").splitlines())
    return sum(record["count"] for record in records if record["verdict"] == verdict)


def fetch_cards(guard, count):
    for _ in range(count):
        assert http.get(guard.url + CARD_PATH).status_code == 200


def test_calls_pass_and_the_log_later_tells_what_it_lost(small_disk, sdk_agent, start_guard):
    guard = start_guard(sdk_agent("py1").url, small_disk.parent)
    fetch_cards(guard, 3)
    wait_for(lambda: counted(small_disk, "forwarded") == 3, "the first records")

    fill(small_disk)
    fetch_cards(guard, 40)
    wait_for(lambda: guard.metric(LOST) + counted(small_disk, "forwarded") == 43, "the count")
    lost = guard.metric(LOST)
    assert lost > 0
    assert http.get(guard.metrics_url + "/readyz").status_code == 200
    audit(small_disk, "verify")

    (small_disk / "filler").unlink()
    wait_for(lambda: guard.records("the audit log is written again"), "the recovery")
    fetch_cards(guard, 1)
    assert guard.stop() == 0
    assert (counted(small_disk, "lost"), counted(small_disk, "forwarded")) == (lost, 44 - lost)
    audit(small_disk, "verify")


def test_the_guard_restarts_on_a_full_disk(small_disk, sdk_agent, sdk_client, start_guard):
    agent = sdk_agent("py1")
    start_guard(agent.url, small_disk.parent).stop()
    fill(small_disk)
    guard = start_guard(agent.url, small_disk.parent)
    sdk_client("py1", guard.url).send("hello")
    wait_for(lambda: guard.metric(LOST) >= 2, "lost records")


def test_no_task_is_opened_whose_owner_finds_no_room(small_disk, sdk_agent, start_guard):
    agent = sdk_agent("js")
    env = {"A2A_PEER_TOKENS": f"alice:{ALICE},bob:{BOB}"}
    guard = start_guard(agent.url, small_disk.parent, env=env)
    task = new_task(guard)
    # Their write-ahead log alone would fill this disk.
    assert {say(guard) for _ in range(400)} == {SERVED}
    guard.stop()
    guard = start_guard(agent.url, small_disk.parent, env=env)
    seen = agent.watch()

    fill(small_disk)

    assert (say(guard), seen(), is_ready(guard)) == (UNAVAILABLE, [], False)
    assert guard.metric("a2a_guard_store_up") == 0
    assert get(guard, ALICE, task) == SERVED

    (small_disk / "filler").unlink()

    assert (say(guard), is_ready(guard)) == (SERVED, True)
    assert guard.metric("a2a_guard_store_up") == 1
