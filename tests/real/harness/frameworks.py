"""Stock agents on real frameworks, whose sources are in frameworks/."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import httpx

from harness.agent import CARD_PATH
from harness.guard import http, new_token
from harness.process import SUITE, TOOLS, Process, wait_for

SOURCES = SUITE / "frameworks"
RUST_TARGET = TOOLS / "rust-sdk"
# LangGraph derives the id of a graph's first assistant from the graph's name.
ASSISTANT = "d5041ea1-17e3-5fca-acb5-2dd80987bcfc"

NO_TELEMETRY = {
    "OTEL_SDK_DISABLED": "true",
    "LANGSMITH_TRACING": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    "MASTRA_TELEMETRY_DISABLED": "1",
    "CREWAI_DISABLE_TELEMETRY": "true",
}


class Server(NamedTuple):
    """How to start a server, and where it speaks which version of A2A."""

    source: str
    command: str
    # The servers have a network namespace to themselves, so each port is free.
    port: int
    endpoint: str = "/"
    card_path: str = CARD_PATH
    version: str = "1.0"
    # Whether it takes files only in the shape of 0.3.
    old_files: bool = False
    # Whether it wants a token of its own, even for the card.
    has_token: bool = False


STRANDS = Server("strands", "python serve.py {port}", 9000, version="0.3", old_files=True)
SERVERS = {
    "adk": Server("adk", "python serve.py {port}", 8001),
    "adk-api-server": Server(
        "adk",
        "adk api_server --a2a --port {port} .",
        8000,
        endpoint="/a2a/notes",
        card_path=f"/a2a/notes{CARD_PATH}",
    ),
    "strands": STRANDS,
    "strands-artifacts": STRANDS._replace(command="python serve.py {port} artifacts", port=9001),
    "langgraph": Server(
        "langgraph",
        "langgraph dev --no-browser --no-reload --port {port}",
        2024,
        endpoint=f"/a2a/{ASSISTANT}",
        card_path=f"{CARD_PATH}?assistant_id={ASSISTANT}",
        old_files=True,
    ),
    "rust": Server("rust", "rust-sdk-agent {port}", 3000, endpoint="/jsonrpc"),
    "mastra": Server(
        "mastra",
        "node serve.cjs {port}",
        4111,
        endpoint="/api/a2a/notes",
        card_path="/api/.well-known/notes/agent-card.json",
        version="0.3",
        old_files=True,
    ),
    "litellm": Server(
        "litellm",
        "litellm --config config.yaml --host 127.0.0.1 --port {port}",
        4000,
        endpoint="/a2a/notes",
        card_path=f"/a2a/notes{CARD_PATH}",
        has_token=True,
    ),
}


def cargo(*arguments):
    """Runs cargo on the Rust agent. It may download crates, so call it outside the namespace."""
    command = ["cargo", *arguments, "--quiet", "--locked"]
    env = os.environ | {"CARGO_TARGET_DIR": str(RUST_TARGET)}
    return subprocess.check_output(command, cwd=SOURCES / "rust", env=env)


def install(source):
    """Returns the directory of a framework's programs, and the one of its own source code."""
    if source == "mastra":
        return Path(shutil.which("node")).parent, TOOLS / "js-wide/node_modules"
    if source != "rust":
        [packages] = (TOOLS / source).glob("lib/python*/site-packages")
        return TOOLS / source / "bin", packages
    cargo("build")
    crates = json.loads(cargo("metadata", "--format-version=1", "--filter-platform=host-tuple"))
    [sdk] = [crate for crate in crates["packages"] if crate["name"] == "a2a-server-lf"]
    return RUST_TARGET / "debug", Path(sdk["manifest_path"]).parent


class Framework(Process):
    """Runs in a copy of its sources, since ADK and LangGraph keep their state beside them."""

    def __init__(self, directory, name, namespace, model):
        self.name, self.server, self.model = name, SERVERS[name], model
        self.url = f"http://127.0.0.1:{self.server.port}"
        self.programs, self.library = install(self.server.source)
        copy = shutil.copytree(SOURCES / self.server.source, directory / "agents")
        program, *arguments = self.server.command.format(port=self.server.port).split()
        command = [self.programs / program, *arguments]
        env = NO_TELEMETRY | {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
        env["NODE_PATH"] = str(self.library)
        self.token, self.headers = None, {}
        if self.server.has_token:
            self.token = env["AGENT_TOKEN"] = f"sk-{new_token()}"
            self.headers = {"Authorization": f"Bearer {self.token}"}
        with namespace.entered():
            super().__init__(command, directory / "agent.log", env, cwd=copy)
            try:
                self.card = wait_for(self.fetch_card, f"a card: see {self.log}", seconds=180)
            except BaseException:
                self.stop()
                raise

    def fetch_card(self):
        assert self.child.poll() is None, f"exited at start:\n{self.log.read_text()}"
        with suppress(httpx.HTTPError):
            reply = http.get(self.url + self.server.card_path, headers=self.headers)
            return reply.raise_for_status().json()
