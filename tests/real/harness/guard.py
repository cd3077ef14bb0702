"""The guard under test."""

import contextlib
import os
import secrets

import httpx
from prometheus_client.parser import text_string_to_metric_families

from harness.process import Process, wait_for

# One client, because making one takes longer than a request on loopback.
http = httpx.Client(trust_env=False, timeout=20, limits=httpx.Limits(max_keepalive_connections=0))


def guard_binary():
    assert "A2A_GUARD_BIN" in os.environ, "A2A_GUARD_BIN is not set. Use tests/real/run.sh."
    return os.environ["A2A_GUARD_BIN"]


def new_token():
    return secrets.token_hex(20)


class Guard(Process):
    """`a2a-guard run` on free ports, with its files in `directory`."""

    def __init__(self, directory, upstream, *, env=None, toml=None, args=(), port=0):
        self.directory = directory
        self.state_dir = directory / "state"
        self.config = directory / "guard.toml"
        command = [guard_binary(), "run", "--upstream", upstream, "--state-dir", self.state_dir]
        command += ["--listen", f"127.0.0.1:{port}", "--metrics-listen", "127.0.0.1:0"]
        command += ["--log-format", "json", *args]
        if toml is not None:
            self.config.write_text(toml)
            command += ["--config", self.config]
        env = {"A2A_RATE_LIMIT": "100000"} | (env or {})
        super().__init__(command, directory / "guard.log", env)
        listening = self.wait_until_listening()
        self.address = listening["listen"]
        self.port = int(self.address.rpartition(":")[2])
        self.url = f"http://{self.address}"
        self.metrics_url = f"http://{listening['metrics']}"

    def metrics_page(self):
        return http.get(f"{self.metrics_url}/metrics").raise_for_status().text

    def samples(self, name):
        families = text_string_to_metric_families(self.metrics_page())
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(s.value for s in self.samples(name) if labels.items() <= s.labels.items())

    def refusals(self):
        """The count of each reason that has occurred."""
        samples = self.samples("a2a_guard_refusals_total")
        return {sample.labels["reason"]: sample.value for sample in samples if sample.value}

    def assert_refused(self, **counts):
        """Waits for exactly these refusals. A count may trail the response that it stands for."""
        expected = sum(counts.values())
        with contextlib.suppress(AssertionError):
            wait_for(lambda: sum(self.refusals().values()) >= expected, "refusals", seconds=5)
        assert self.refusals() == counts, f"refused {self.refusals()}, expected {counts}"
