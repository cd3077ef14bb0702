"""Upgrades of the package under real systemd, beginning with the package of release 9bae680.

The tests are one story on one machine, in order.
"""

import json
import shlex
from contextlib import contextmanager

import pytest

from harness.agent import JSONRPC_PATH
from harness.client import message
from harness.package import build_package, build_released_package
from harness.process import Process, wait_for
from harness.service import (
    AUDIT_LOG,
    SETTINGS,
    call,
    load,
    machine_with_agent,
    main_pid,
    steps,
    wait_for_more,
)

pytestmark = pytest.mark.wide

[VERIFY] = steps("Verify the chain", "operate.md")
# The same file again is an upgrade too, to dpkg and to the package's scripts.
UPGRADE = "apt-get install --reinstall ./new/*.deb 2>&1"


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """Set up as the manual of that release says, with the peer alice."""
    with machine_with_agent(tmp_path_factory.mktemp("machine")) as machine:
        machine.run("mkdir old new")
        build_released_package(machine.file("/root/old"), "9bae680")
        build_package(machine.file("/root/new"), revision=1)
        machine.run(f"""
            apt-get install ./old/*.deb
            sed -i 's/:9900"/:9902"/; s/:10080"/:9900"/' {SETTINGS}""")
        add = f"a2a-guard peer add alice --calls-per-minute 100000 --config {SETTINGS}"
        machine.alice = f"Authorization: Bearer {machine.output(add)}"
        machine.run("systemctl enable --now a2a-guard-seal a2a-guard")
        assert admits_only_alice(machine)
        yield machine


def admits_only_alice(machine):
    return (call(machine), call(machine, machine.alice)) == ("401", "200")


def runs_the_installed_program(machine):
    return machine.output(f"readlink /proc/{main_pid(machine)}/exe") == "/usr/bin/a2a-guard"


def started(machine):
    """A restart changes this, and a hand-over does not."""
    return machine.show("a2a-guard", "InvocationID")


def post(machine, method, params):
    body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    command = ["curl", "--silent", "--fail", "--no-buffer", "--max-time", "170"]
    command += ["-H", "A2A-Version: 1.0", "-H", machine.alice, "--json", json.dumps(body)]
    return [*command, f"http://127.0.0.1:9900{JSONRPC_PATH}"]


def answer(machine, method, params):
    return json.loads(machine.output(shlex.join(post(machine, method, params))))["result"]


@contextmanager
def drop_in(machine, lines):
    file = machine.file("/etc/systemd/system/a2a-guard.service.d/test.conf")
    file.parent.mkdir(exist_ok=True)
    file.write_text(f"[Service]\n{lines}\n")
    restart = "systemctl daemon-reload; systemctl restart a2a-guard"
    machine.run(restart)
    try:
        yield
    finally:
        file.unlink()
        machine.run(restart)


def test_the_upgrade_from_the_release_asks_nothing_keeps_the_settings_and_restarts(machine):
    assert SETTINGS in machine.output("dpkg-query --show --showformat '${Conffiles}' a2a-guard")
    task = answer(machine, "SendMessage", {"message": message("hello")})["task"]
    file, before = machine.file(SETTINGS), started(machine)
    settings = (file.read_text(), file.stat().st_ctime_ns)

    # With no input, a question from dpkg fails the command.
    machine.run(UPGRADE)
    assert (file.read_text(), file.stat().st_ctime_ns) == settings
    assert machine.output("ls /etc/a2a-guard") == "config.toml"
    assert started(machine) != before
    assert "USR2" not in machine.output("journalctl --unit a2a-guard")
    assert runs_the_installed_program(machine)
    assert admits_only_alice(machine)
    assert answer(machine, "GetTask", {"id": task["id"]})["id"] == task["id"]


def test_the_next_upgrade_fails_no_call_and_cuts_no_stream(machine, tmp_path):
    old, before = main_pid(machine), started(machine)
    command = post(machine, "SendStreamingMessage", {"message": message("wait")})
    with Process(machine.on_network(command), tmp_path / "stream") as stream:
        with load(machine, machine.alice) as statuses:
            wait_for(lambda: "WORKING" in stream.log.read_text(), "the stream to open")
            assert "has handed over" in machine.output(UPGRADE)
            assert stream.child.poll() is None, "the stream outlasts the upgrade"
            wait_for_more(statuses)
        assert stream.child.wait(170) == 0
    assert set(statuses()) == {"200"}
    lines = stream.log.read_text().splitlines()
    events = [json.loads(line[5:])["result"] for line in lines if line.startswith("data:")]
    states = [e["statusUpdate"]["status"]["state"] for e in events if "statusUpdate" in e]
    assert states == ["TASK_STATE_WORKING"] * 601 + ["TASK_STATE_COMPLETED"]

    assert started(machine) == before
    assert runs_the_installed_program(machine)
    wait_for(lambda: machine.run(f"kill -0 {old}", check=False).returncode, "the old guard's end")
    task = events[0]["task"]["id"]
    wait_for(lambda: task in machine.file(AUDIT_LOG).read_text(), "the stream's audit record")
    machine.run(VERIFY)
    assert answer(machine, "GetTask", {"id": task})["id"] == task


def test_after_a_hand_over_systemd_watches_reloads_and_stops_the_new_process(machine):
    with drop_in(machine, "WatchdogSec=10"):
        machine.run(UPGRADE)
        pid, before = main_pid(machine), started(machine)

        def fed():
            return int(machine.show("a2a-guard", "WatchdogTimestampMonotonic"))

        first = fed()
        wait_for(lambda: fed() > first + 11e6, "a sign of life after the limit")
        machine.run("systemctl reload a2a-guard")
        assert (main_pid(machine), started(machine)) == (pid, before)
        machine.run("systemctl stop a2a-guard")
        assert machine.show("a2a-guard", "Result") == "success"


def test_a_guard_that_cannot_hand_over_is_restarted(machine):
    # The `@` gives it a name at which there is no program.
    start = f"ExecStart=\nExecStart=@/usr/bin/a2a-guard /usr/bin/gone run --config {SETTINGS}"
    with drop_in(machine, start):
        before = started(machine)
        assert "could not hand over" in machine.output(UPGRADE)
        assert started(machine) != before
        assert runs_the_installed_program(machine)
        assert admits_only_alice(machine)


@contextmanager
def spoiled(machine, spoil):
    file = machine.file(SETTINGS)
    settings = file.read_text()
    file.write_text(spoil(settings))
    try:
        yield
    finally:
        file.write_text(settings)
        machine.run("systemctl restart a2a-guard")


def test_a_working_guard_is_not_restarted_on_bad_settings(machine):
    pid = main_pid(machine)
    with spoiled(machine, lambda text: f"hots = 1\n{text}"):
        assert "goes on with the old program" in machine.output(UPGRADE)
        assert main_pid(machine) == pid
        assert admits_only_alice(machine)


def test_a_hand_over_to_settings_without_peers_does_not_open_the_agent(machine):
    with spoiled(machine, lambda text: text[: text.index("\n[peers")]):
        assert "has handed over" in machine.output(UPGRADE)
        assert (call(machine), call(machine, machine.alice)) == ("401", "401")


def test_a_policy_against_restarts_leaves_the_guard_alone(machine):
    pid = main_pid(machine)
    machine.run(f"""
        printf '#!/bin/sh\\nexit 101\\n' | install /dev/stdin /usr/sbin/policy-rc.d
        {UPGRADE}
        rm /usr/sbin/policy-rc.d""")
    assert main_pid(machine) == pid
