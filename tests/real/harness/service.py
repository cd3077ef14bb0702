"""What the tests of the installed package do on their machine."""

import json
import os
import re
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness.agent import JSONRPC_PATH
from harness.client import message
from harness.machine import Machine
from harness.manual import code_blocks
from harness.package import debian_root
from harness.process import Process, sdk_command, wait_for

SETTINGS = "/etc/a2a-guard/config.toml"
AUDIT_LOG = "/var/lib/a2a-guard/audit.jsonl"
PAGE = "Origin: https://evil.example"


@contextmanager
def machine_with_agent(directory):
    """A new Debian, booted, with an agent on port 9900."""
    assert os.geteuid() == 0, "Booting systemd needs root."
    root = directory / "root"
    root.mkdir()
    subprocess.run(["tar", "--extract", "--file", debian_root(), "--directory", root], check=True)
    (root / "etc/apt/apt.conf.d/yes").write_text('APT::Get::Assume-Yes "true";\n')
    with Machine(root) as machine:
        machine.agent = start_agent(machine)
        try:
            yield machine
        finally:
            machine.agent.stop()
            print(machine.output("journalctl --unit 'a2a-guard*' --lines 60"))
    shutil.rmtree(root)


def steps(heading, page="deploy.md"):
    return code_blocks(page, "sh", heading)


def start_agent(machine, port=9900):
    """An SDK agent on the machine's network."""
    env = {"AGENT_PORT": str(port), "AGENT_COMPAT": "", "AGENT_KEY": ""}
    # The settings name this port, so it must be the same after a reboot.
    env["AGENT_GRPC_PORT"] = str(port + 50)
    command = machine.on_network(sdk_command("py1", "agent"))
    agent = Process(command, machine.root.with_name(f"agent-{port}.log"), env)
    agent.wait_until_listening()
    return agent


def curl(*headers, port=9900):
    """Sends a message to the agent's own port, and prints the status: 000 if there is none."""
    body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
    body["params"] = {"message": message("hello")}
    command = ["curl", "--silent", "--max-time", "60", "--output", "/dev/null"]
    command += ["--write-out", r"%{http_code}\n", "--json", json.dumps(body)]
    command += [word for header in ("A2A-Version: 1.0", *headers) for word in ("-H", header)]
    return shlex.join([*command, f"http://127.0.0.1:{port}{JSONRPC_PATH}"])


def call(machine, *headers, port=9900):
    return machine.run(curl(*headers, port=port), check=False).stdout.strip()


def is_guarded(machine, port=9900):
    return (call(machine, PAGE, port=port), call(machine, port=port)) == ("403", "200")


def metric(machine, name):
    page = machine.output("curl --silent --fail http://127.0.0.1:9901/metrics")
    return float(re.search(rf"^{name} (.+)$", page, re.MULTILINE)[1])


def main_pid(machine, unit="a2a-guard"):
    return machine.show(unit, "MainPID")


@contextmanager
def load(machine, *headers):
    """Four callers call without a pause. Gives a function that lists their statuses so far."""
    stop, results = machine.file("/root/stop"), machine.file("/root/statuses")
    stop.unlink(missing_ok=True)
    results.write_text("")
    caller = f"until [ -e stop ] || ((SECONDS > 170)); do {curl(*headers)} >>statuses || true; done"
    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(machine.run, caller) for _ in range(4)]
        try:
            yield lambda: results.read_text().split()
        finally:
            stop.touch()
    for finished in callers:
        finished.result()


def wait_for_more(statuses):
    enough = len(statuses()) + 20
    wait_for(lambda: len(statuses()) >= enough, "more calls", seconds=60)
