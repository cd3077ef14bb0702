"""Stock agents on real frameworks work through a guard whose only settings are two peers."""

import hashlib
import json
import random
import re
import subprocess

import pytest

from harness.agent import CARD_PATH
from harness.client import artifact_text, state
from harness.guard import guard_binary, http
from harness.model import STORY
from harness.process import clean_environment, wait_for
from harness.rpc_caller import texts

pytest_plugins = ["harness.framework_fixtures"]

SERVERS = ["adk", "adk-api-server", "strands", "langgraph"]
WITH_RUST = [*SERVERS, pytest.param("rust", marks=pytest.mark.wide)]
STREAMING_SERVERS = ["adk", "strands", "strands-artifacts", "langgraph"]

UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
TIMESTAMP = r"\d{4}-\d\d-\d\dT[\d:.]+(Z|\+00:00)"


def interface_urls(card):
    interfaces = [card, *card.get("supportedInterfaces", [])]
    return [interface["url"] for interface in interfaces if "url" in interface]


@pytest.mark.parametrize("server", WITH_RUST)
def test_the_card_is_public_and_leads_to_the_guard(framework, front):
    reply = http.get(front.guard.url + framework.server.card_path).raise_for_status()
    card = reply.json()

    assert not re.search(rf":{framework.server.port}\b", reply.text)
    paths = [re.sub(r"^http://[^/]+", "", url) for url in interface_urls(framework.card)]
    expected = [(front.guard.url + path).rstrip("/") for path in paths]
    assert [url.rstrip("/") for url in interface_urls(card)] == expected
    for member in ["name", "skills", "defaultInputModes"]:
        assert card.get(member) == framework.card.get(member)

    body = front.alice.envelope("SendMessage", message=front.alice.message("hello"))
    answer = http.post(interface_urls(card)[0], json=body, headers=front.alice.headers)
    assert "You said: hello" in answer.text


@pytest.mark.parametrize("server", ["langgraph"])
@pytest.mark.parametrize("suffix", [CARD_PATH, "/.well-known/agent.json"])
def test_the_card_under_langgraphs_endpoint_leads_to_the_guard(front, suffix):
    card = http.get(front.alice.endpoint + suffix).raise_for_status().json()
    assert set(interface_urls(card)) == {front.alice.endpoint}


@pytest.mark.parametrize("server", ["langgraph"])
@pytest.mark.parametrize("suffix", ["", "/"])
def test_the_card_at_langgraphs_endpoint_never_shows_the_agent(framework, front, suffix):
    direct, guarded = (
        http.get(caller.endpoint + suffix, headers=caller.headers)
        for caller in [front.direct, front.alice]
    )
    assert framework.url in direct.text
    assert framework.url not in guarded.text


@pytest.mark.parametrize("server", ["adk-api-server"])
def test_a_redirect_to_the_endpoint_leads_to_the_guard(front):
    for caller in [front.direct, front.alice]:
        body = caller.envelope("SendMessage", message=caller.message("hello"))
        reply = http.post(f"{caller.endpoint}/", json=body, headers=caller.headers)
        assert reply.status_code == 307
        assert reply.url.join(reply.headers["Location"]) == caller.endpoint


@pytest.mark.parametrize("server", SERVERS)
def test_a_tool_call(front):
    task = front.alice.send("add 20 22")
    assert state(task) == "completed"
    assert re.match(r"The tool says \D*42\b", artifact_text(task["artifacts"]))
    front.guard.assert_refused()


def comparable(event):
    """An event without its ids and times. ADK's keys have no fixed order, so length stands in."""
    event = re.sub(TIMESTAMP, "TIME", re.sub(UUID, "ID", event))
    return json.loads(event), len(event)


@pytest.mark.parametrize("server", STREAMING_SERVERS)
def test_a_long_stream_is_the_same_event_for_event(front):
    direct = [comparable(event) for event in front.direct.stream("recite")]
    assert len(direct) > len(STORY) / 4
    assert STORY in "".join(texts([event for event, _ in direct]))
    assert [comparable(event) for event in front.alice.stream("recite")] == direct


@pytest.mark.parametrize("server", SERVERS)
def test_a_3_mb_photo_reaches_the_model_and_comes_back_whole(front):
    photo = b"\xff\xd8\xff\xe0" + random.Random(3).randbytes(3_000_000)
    message = front.alice.message("What is this?", picture=photo)
    answer = front.alice.call("SendMessage", message=message)
    task = answer.get("task", answer)

    assert hashlib.sha256(photo).hexdigest() in artifact_text(task["artifacts"])
    # A plain comparison would print four megabytes on failure.
    unchanged = task["history"][0]["parts"][1] == message["parts"][1]
    assert unchanged


@pytest.mark.parametrize("server", WITH_RUST)
def test_90_polls_and_a_cancel(front):
    task = front.alice.start_waiting_task()
    states = [front.alice.state_of(task) for _ in range(90)]
    assert set(states) <= {"submitted", "working"}

    assert state(front.alice.call("CancelTask", id=task)) == "canceled"
    wait_for(lambda: front.direct.state_of(task) == "canceled", "the agent to cancel the task")
    front.guard.assert_refused()


def doctor(front, *arguments):
    """Its checks, by name."""
    guard = front.guard
    command = [guard_binary(), "doctor", "--json", "--upstream", front.framework.url]
    command += ["--listen", guard.address, "--state-dir", guard.state_dir]
    command += ["--metrics-listen", guard.metrics_url.removeprefix("http://"), *arguments]
    env = clean_environment() | front.env
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode in (0, 1), done.stderr
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def assert_card_is_found(checks):
    for name in ["agent", "card", "card_urls"]:
        assert checks[name]["status"] == "ok", checks[name]


@pytest.mark.parametrize("server", ["adk", "strands", WITH_RUST[-1]])
def test_doctor_finds_a_card_at_the_root(front):
    assert_card_is_found(doctor(front))


WIDE_SERVERS = [pytest.param(name, marks=pytest.mark.wide) for name in ["mastra", "litellm"]]


@pytest.mark.parametrize("server", ["adk-api-server", "langgraph", *WIDE_SERVERS])
def test_doctor_finds_another_card_or_names_the_setting_for_it(framework, front):
    front.restart(toml=front.settings)
    checks = doctor(front, "--config", front.guard.config)
    if checks["card"]["status"] != "ok":
        assert "routes.cards" in checks["card"]["fix"]
        server = framework.server
        path = server.endpoint + CARD_PATH if "?" in server.card_path else server.card_path
        front.restart(toml=f'{front.settings}\nroutes.cards = ["{path}"]')
        checks = doctor(front, "--config", front.guard.config)
    assert_card_is_found(checks)
