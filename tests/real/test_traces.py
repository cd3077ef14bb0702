"""The guard's spans in a real trace store, Arize Phoenix, beside those of an agent on the SDK."""

import json
import secrets
from contextlib import suppress

import httpx
import pytest

from harness.agent import JSONRPC_PATH
from harness.client import message
from harness.guard import Guard, http, new_token
from harness.netns import Namespace
from harness.process import SUITE, TOOLS, Process, wait_for

pytestmark = pytest.mark.wide

PROGRAMS = TOOLS / "phoenix/bin"
# It has a network namespace to itself, so the port is free.
STORE = "http://127.0.0.1:6006"
EXPORT = {"OTEL_EXPORTER_OTLP_ENDPOINT": STORE}
ALICE = new_token()
TEXT = "words for the agent alone"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("phoenix")
    env = {
        "PHOENIX_WORKING_DIR": str(directory),
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    command, log = [PROGRAMS / "phoenix", "serve"], directory / "phoenix.log"
    with Namespace() as own, own.entered(), Process(command, log, env) as phoenix:

        def is_ready():
            assert phoenix.child.poll() is None, log.read_text()
            with suppress(httpx.HTTPError):
                return http.get(f"{STORE}/healthz").is_success

        wait_for(is_ready, f"Phoenix: see {log}", seconds=600)
        yield


@pytest.fixture(scope="module")
def guard(store, tmp_path_factory):
    """The agent is the usual one, started by OpenTelemetry's own launcher."""
    directory = tmp_path_factory.mktemp("traced")
    command = [PROGRAMS / "opentelemetry-instrument", PROGRAMS / "python"]
    env = EXPORT | {
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
        "OTEL_METRICS_EXPORTER": "none",
        "OTEL_LOGS_EXPORTER": "none",
        "AGENT_PORT": "0",
        "AGENT_COMPAT": "",
        "AGENT_KEY": "",
    }
    with Process([*command, SUITE / "sdk/py1_agent.py"], directory / "agent.log", env) as agent:
        upstream = f"http://127.0.0.1:{agent.wait_until_listening()['port']}"
        peers = {"A2A_PEER_TOKENS": f"alice:{ALICE}"}
        with Guard(directory, upstream, env=EXPORT | peers) as guard:
            yield guard


class Call:
    """A message that is sent from a span of a new trace."""

    def __init__(self, guard, token):
        self.trace, self.span = secrets.token_hex(16), secrets.token_hex(8)
        headers = {"A2A-Version": "1.0", "Authorization": f"Bearer {token}"}
        headers["traceparent"] = f"00-{self.trace}-{self.span}-01"
        body = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage"}
        body["params"] = {"message": message(TEXT)}
        self.reply = http.post(guard.url + JSONRPC_PATH, json=body, headers=headers)

    def stored(self):
        reply = http.get(f"{STORE}/v1/projects/default/spans", params={"trace_id": self.trace})
        return reply.raise_for_status().json()["data"]

    def children(self, parent):
        def found():
            return [span for span in self.stored() if span["parent_id"] == parent]

        return wait_for(found, f"a span under {parent}", seconds=120)


def test_a_call_is_a_span_in_the_callers_trace_with_the_agents_work_under_it(guard):
    call = Call(guard, ALICE)
    assert "task" in call.reply.json()["result"]

    [own] = call.children(call.span)
    assert (own["name"], own["status_code"]) == ("send_message", "UNSET")
    assert own["attributes"] == {
        "a2a_guard.operation": "send_message",
        "a2a_guard.peer": "alice",
        "a2a_guard.verdict": "forwarded",
        "a2a_guard.request_id": call.reply.headers["a2a-guard-request-id"],
        "http.response.status_code": 200,
    }
    assert TEXT not in json.dumps(own)
    assert ALICE not in json.dumps(call.stored())

    [request] = call.children(own["context"]["span_id"])
    assert request["name"] == f"POST {JSONRPC_PATH}"
    assert own["start_time"] <= request["start_time"] <= own["end_time"]

    def has_the_sdks_work():
        under = call.children(request["context"]["span_id"])
        return any(span["name"].startswith("a2a.server.") for span in under)

    wait_for(has_the_sdks_work, "the SDK's own spans")
    assert guard.metric("a2a_guard_spans_dropped_total") == 0


def test_a_refused_call_is_an_error_with_its_reason(guard):
    call = Call(guard, new_token())
    assert call.reply.status_code == 401

    [own] = call.children(call.span)
    assert own["status_code"] == "ERROR"
    assert own["attributes"]["a2a_guard.verdict"] == "refused"
    assert {own["attributes"]["a2a_guard.reason"]} == guard.refusals().keys()
