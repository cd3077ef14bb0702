"""Clients on the official SDKs, behind one interface.

Each SDK runs in one driver process, which sdk/client_driver.py describes. Whichever version
goes over the wire, requests and results here have the shape of A2A 1.0's JSON.
"""

import itertools
import json
import subprocess
import uuid
from collections import defaultdict, deque
from typing import NamedTuple

from harness.agent import AGENTS
from harness.process import Process, sdk_command

BINDINGS = {"JSONRPC": "rpc", "HTTP+JSON": "rest", "GRPC": "grpc"}


class Route(NamedTuple):
    """One way for a client to talk to an agent."""

    client: str
    agent: str
    binding: str

    def __str__(self):
        return f"{self.client}-to-{self.agent}-{BINDINGS[self.binding]}"

    @property
    def version(self):
        return "0.3" if "py03" in (self.client, self.agent) else "1.0"

    @property
    def is_wide(self):
        """Over gRPC, three routes have every client, two SDKs' servers and both versions."""
        usual = [("py1", "js"), ("js", "py1"), ("py03", "py1-compat")]
        return self.binding == "GRPC" and (self.client, self.agent) not in usual


ROUTES = [
    Route(client, agent, binding)
    for client in ["py1", "py03", "js"]
    for agent in AGENTS
    for binding in BINDINGS
    if client != "py03" or agent not in ("py1", "js")
]


class SdkError(Exception):
    """What the SDK raised: its class, and the JSON-RPC code, HTTP or gRPC status if it has one."""

    def __init__(self, kind, message, code=None):
        super().__init__(f"{kind} ({code}): {message}")
        self.kind, self.message, self.code = kind, message, code


class Driver(Process):
    def __init__(self, directory, sdk, env=None):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        super().__init__(sdk_command(sdk, "client"), directory / "client.log", env, **pipes)
        self.numbers = itertools.count()
        self.unread = defaultdict(deque)

    def start(self, client, operation, request):
        """Starts a call, and returns an iterator over its results as they arrive."""
        call = next(self.numbers)
        command = {"call": call, "client": client, "operation": operation, "request": request}
        print(json.dumps(command), file=self.child.stdin, flush=True)
        return self._results(call)

    def _results(self, call):
        while True:
            while not self.unread[call]:
                line = self.child.stdout.readline()
                assert line, f"the driver exited:\n{self.log.read_text()}"
                reply = json.loads(line)
                self.unread[reply["call"]].append(reply)
            reply = self.unread[call].popleft()
            if "error" in reply:
                raise SdkError(**reply["error"])
            if "result" not in reply:
                return
            yield reply["result"]


class Client:
    """Reads the card at `url` and then calls what the card names, with a token if it asks."""

    def __init__(self, driver, url, binding, token=None, seconds=None):
        self.driver = driver
        self.name = str(uuid.uuid4())
        self.card = self.call("connect", url=url, binding=binding, token=token, seconds=seconds)

    def events(self, operation, **request):
        return self.driver.start(self.name, operation, request)

    def call(self, operation, **request):
        [result] = self.events(operation, **request)
        return result

    def send(self, text, configuration=None, **fields):
        request = {"message": message(text, **fields), "configuration": configuration or {}}
        return self.call("send_message", **request)["task"]

    def stream(self, text, **fields):
        return self.events("stream_message", message=message(text, **fields))


def message(text, **fields):
    return {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": [{"text": text}]} | fields


def state(item):
    """The state of a task or an event, spelled as `input_required`, or None if it has none."""
    holder = item.get("task") or item.get("statusUpdate") or item
    name = holder.get("status", {}).get("state")
    return name and name.removeprefix("TASK_STATE_").lower().replace("-", "_")


def artifact_text(artifacts):
    return "".join(part.get("text", "") for one in artifacts for part in one.get("parts", []))


def chunks(events):
    return [event["artifactUpdate"]["artifact"] for event in events if "artifactUpdate" in event]
