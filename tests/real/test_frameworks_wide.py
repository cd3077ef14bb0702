"""More frameworks, as servers and as clients. Their environments are large, so they are `wide`."""

import json
import re
from contextlib import closing

import pytest

from harness.agent import CARD_PATH
from harness.client import state
from harness.frameworks import NO_TELEMETRY, SOURCES
from harness.guard import http
from harness.model import STORY
from harness.process import TOOLS, Process, wait_for
from harness.rpc_caller import RpcError, new_id, task_id, texts

pytest_plugins = ["harness.framework_fixtures"]
pytestmark = pytest.mark.wide

SERVERS = ["mastra", "litellm"]


@pytest.mark.parametrize("server", SERVERS)
def test_the_card_is_public_and_leads_to_the_agent_through_the_guard(framework, front):
    reply = http.get(front.guard.url + framework.server.card_path).raise_for_status()
    card = reply.json()

    assert not re.search(rf":{framework.server.port}\b", reply.text)
    interfaces = [card, *card.get("supportedInterfaces", [])]
    assert {one["url"] for one in interfaces if "url" in one} == {front.alice.endpoint}
    assert "You said: hello" in texts(front.alice.send("hello"))
    front.guard.assert_refused()


@pytest.mark.parametrize("server", SERVERS)
def test_a_long_stream_has_the_same_texts_event_for_event(front):
    direct, guarded = (
        [texts(json.loads(event)) for event in caller.stream("recite")]
        for caller in [front.direct, front.alice]
    )
    assert STORY in "".join(text for event in direct for text in event)
    assert guarded == direct


@pytest.mark.parametrize("server", ["mastra"])
def test_a_task_is_its_owners_to_poll_and_cancel(front):
    # Mastra cancels a task when its stream is closed.
    with closing(front.alice.stream(f"wait {new_id()}")) as events:
        task = task_id(next(events))
        assert {front.alice.state_of(task) for _ in range(90)} <= {"submitted", "working"}
        with pytest.raises(RpcError, match=r"^task_not_found"):
            front.bob.call("CancelTask", id=task)
        assert state(front.alice.call("CancelTask", id=task)) == "canceled"


@pytest.mark.parametrize("server", ["mastra"])
def test_mastra_cancels_a_task_whose_stream_is_closed_also_without_the_guard(front):
    for caller in [front.direct, front.alice]:
        task = caller.start_waiting_task()
        wait_for(lambda task=task: front.direct.state_of(task) == "canceled", "the cancel")


@pytest.mark.parametrize(
    ("server", "path"),
    [("mastra", "/api/agents/notes/generate"), ("litellm", "/v1/chat/completions")],
)
def test_the_ports_other_routes_stay_shut(framework, front, path):
    words = f"hello {new_id()}"
    body = front.alice.envelope("SendMessage", message=front.alice.message("hello"))
    body |= {"model": "mock", "messages": [{"role": "user", "content": words}]}
    reply = http.post(front.guard.url + path, json=body, headers=front.alice.headers)
    assert reply.headers.get("A2A-Guard-Refusal") == "route_unknown"
    assert not framework.model.was_told(words)


class Conversation(Process):
    """A framework's own client, which calls as Alice."""

    def __init__(self, directory, client, front, *arguments):
        url = front.guard.url + ("" if client == "ag2" else CARD_PATH)
        command = [TOOLS / client / "bin/python", SOURCES / client / "converse.py", url, *arguments]
        env = NO_TELEMETRY | {"TOKEN": front.tokens["alice"], "HOME": str(directory)}
        super().__init__(command, directory / "client.log", env, cwd=directory)

    def answers(self):
        assert self.child.wait(180) == 0, self.log.read_text()
        lines = self.log.read_text().splitlines()
        turns = [json.loads(line) for line in lines if line.startswith('{"text"')]
        assert not any(turn.get("error") for turn in turns), turns
        return [turn["text"] for turn in turns]


# CrewAI speaks only 0.3.
@pytest.mark.parametrize(
    ("client", "mode", "server"),
    [
        ("adk", [], "adk"),
        ("adk", [], "strands"),
        ("ag2", ["stream"], "adk"),
        ("ag2", ["poll"], "adk"),
        ("crewai", ["stream"], "strands"),
        ("crewai", ["poll"], "strands"),
    ],
    ids=str,
)
def test_a_client_holds_a_conversation(client, mode, framework, front, tmp_path):
    words = f"hello {new_id()}"
    with Conversation(tmp_path, client, front, *mode, "recite", words) as conversation:
        first, second = conversation.answers()
    assert STORY in first
    assert second
    # The agent took both turns as one conversation.
    told = framework.model.prompts[-1]
    assert (told[0], words in told[-1]) == ("recite", True)
    front.guard.assert_refused()


@pytest.mark.parametrize(("client", "server"), [("ag2", "adk"), ("crewai", "strands")])
def test_a_client_polls_90_times_under_the_default_limits(client, framework, front, tmp_path):
    def polls():
        return front.guard.metric("a2a_guard_requests_total", operation="get_task")

    words = f"wait {new_id()}"
    with Conversation(tmp_path, client, front, "poll", words) as conversation:
        wait_for(lambda: framework.model.was_told(words), "the model to be asked", seconds=120)
        wait_for(lambda: polls() >= 90 or conversation.child.poll() is not None, "90 polls")
        framework.model.go_on()
        [answer] = conversation.answers()
    assert f"You said: {words}" in answer
    assert polls() >= 90
    front.guard.assert_refused()
