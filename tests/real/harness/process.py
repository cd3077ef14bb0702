"""Child processes, and waiting for them."""

import json
import os
import socket
import subprocess
import time
from pathlib import Path

SUITE = Path(__file__).parents[1]
TOOLS = SUITE.parents[1] / "target/real"


def wait_for(probe, what, seconds=30):
    """Returns the first true value of `probe()`."""
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def sdk_command(sdk, role):
    """The command that runs the `agent` or `client` program of `py1`, `py03` or `js`."""
    if sdk == "js":
        return ["env", f"NODE_PATH={TOOLS}/js/node_modules", "node", SUITE / f"sdk/js_{role}.cjs"]
    return [TOOLS / sdk / "bin/python", SUITE / f"sdk/{sdk}_{role}.py"]


def clean_environment():
    """Leaves out the developer's own guard settings, and proxies that lead off loopback."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("A2A_") and not name.lower().endswith("_proxy")
    }


class Process:
    """A child whose output goes to the file `log`. Leaving a `with` block stops it."""

    def __init__(self, command, log, env=None, **popen):
        self.log = log
        with log.open("wb") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self.child = subprocess.Popen(
                command, env=clean_environment() | (env or {}), **streams | popen
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.child.terminate()
        try:
            return self.child.wait(5)
        except subprocess.TimeoutExpired:
            self.child.kill()
            return self.child.wait()

    def records(self, message):
        """The log's finished JSON lines that have this `message`."""
        lines = self.log.read_text().split("\n")[:-1]
        records = (json.loads(line) for line in lines if line.startswith('{"'))
        return [record for record in records if record.get("message") == message]

    def wait_until_listening(self):
        def listening():
            assert self.child.poll() is None, f"exited at start:\n{self.log.read_text()}"
            return self.records("listening")

        try:
            return wait_for(listening, f"a `listening` line in {self.log}", seconds=60)[0]
        except BaseException:
            self.stop()
            raise
