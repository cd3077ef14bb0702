"""Agents on the official SDKs. sdk/agent_script.py says how they answer."""

import random
import string

from harness.process import Process, sdk_command

# `-compat` serves 0.3 beside 1.0.
AGENTS = ["py1", "py1-compat", "py03", "js", "js-compat"]
CARD_PATH = "/.well-known/agent-card.json"
JSONRPC_PATH = "/a2a/jsonrpc"
REST_PATH = "/a2a/rest"

# Shaped like a GitHub token. Every agent gives it away when told to `leak`.
AGENT_KEY = "ghp_" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=36))


class Agent(Process):
    def __init__(self, directory, kind, *, port=0, env=None):
        sdk, _, compat = kind.partition("-")
        env = {"AGENT_PORT": str(port), "AGENT_COMPAT": compat, "AGENT_KEY": AGENT_KEY} | (
            env or {}
        )
        super().__init__(sdk_command(sdk, "agent"), directory / "agent.log", env)
        self.kind = kind
        listening = self.wait_until_listening()
        self.port = listening["port"]
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.address}"
        self.grpc_address = f"127.0.0.1:{listening['grpc_port']}"
        # The line of the guard's settings that has it carry gRPC.
        self.grpc_setting = f'agent.grpc_upstream = "http://{self.grpc_address}"\n'

    def requests(self):
        """The `method`, `target` and `headers` of each request so far, noted before its answer."""
        return self.records("request")

    def watch(self):
        """Returns a function that lists the requests from now on."""
        earlier = len(self.requests())
        return lambda: self.requests()[earlier:]
