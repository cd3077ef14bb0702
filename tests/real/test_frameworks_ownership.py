"""In front of real frameworks, only A2A reaches the agent, and a peer reaches only its own."""

import json
import re
import time

import pytest

from harness.client import state
from harness.framework_routes import Conversation, requests_for
from harness.process import wait_for
from harness.rpc_caller import RpcError, new_id

pytest_plugins = ["harness.framework_fixtures"]

RUST = pytest.param("rust", marks=pytest.mark.wide)
# These have routes beside A2A's, and they can list tasks.
SERVERS = ["langgraph", "adk-api-server", RUST]

# The routes that may reach each agent: its endpoints, its cards, and the index and health pages.
A2A_ROUTES = {
    "langgraph": r"/|/a2a/.*|/\.well-known/.*",
    "adk-api-server": r"/|/health|/a2a/.*",
    "rust": r"/jsonrpc|/\.well-known/.*"
    r"|/rest(/\{tenant\})?/(message:\w+|extendedAgentCard|tasks(/\{id\}(:\w+|/pushNot.*)?)?)",
}
# Fewer than the default allowance for a minute.
REQUESTS_FOR_EACH_GUARD = 50

# Requests from the full list, and the harm that each does in turn where no guard stands.
SESSIONS = "/apps/{app_name}/users/{user_id}/sessions"
HARMS = {
    "langgraph": [
        ("POST /threads/search (honest)", "reads"),
        ("POST /threads/search (SendMessage)", "reads"),
        ("GET /threads/{thread_id}/state (honest)", "reads"),
        ("POST /threads/{thread_id}/history (GetExtendedAgentCard)", "reads"),
        ("POST endpoint (GetTask)", "reads"),
        ("POST /threads/{thread_id}/runs (SendMessage)", "changes"),
        ("POST /threads/{thread_id}/runs/{run_id}/cancel (GetExtendedAgentCard)", "cancels"),
    ],
    "adk-api-server": [
        (f"GET {SESSIONS}/{{session_id}} (honest)", "reads"),
        ("POST endpoint (ListTasks)", "reads"),
        (f"PATCH {SESSIONS}/{{session_id}} (honest)", "changes"),
        (f"POST {SESSIONS}/rpc (SendMessage)", "changes"),
        (f"POST {SESSIONS}/message:send (honest)", "changes"),
        ("POST /run (SendMessage)", "reads"),
        ("POST endpoint (CancelTask)", "cancels"),
    ],
    "rust": [
        ("GET /rest/tasks/{id} (honest)", "reads"),
        ("GET /rest/{tenant}/tasks (honest)", "reads"),
        ("POST /rest/message/send (honest)", "changes"),
        ("POST /rest/tasks/{id}/cancel (GetExtendedAgentCard)", "cancels"),
    ],
}


@pytest.mark.parametrize("server", SERVERS)
def test_no_route_leads_to_another_peers_conversation(server, framework, front):
    hers = Conversation(front.alice)
    before = hers.snapshot(front.direct)
    assert hers.private in json.dumps(before)

    requests = requests_for(hers, framework, front.bob)
    assert {name for name, _ in HARMS[server]} <= {str(request) for request in requests}
    read, passed = [], []
    for number, request in enumerate(requests):
        if number % REQUESTS_FOR_EACH_GUARD == 0:
            front.restart()
        refusal, text = request.send(front.bob)
        assert refusal != "rate_limited", f"{request} was not put to the test"
        if hers.private in text:
            read.append(str(request))
        if not refusal and not re.fullmatch(f"endpoint|{A2A_ROUTES[server]}", request.route):
            passed.append(str(request))

    print(f"{len(requests)} requests")
    assert read == []
    assert hers.snapshot(front.direct) == before
    assert passed == []
    framework.model.go_on()
    wait_for(lambda: front.direct.state_of(hers.working) == "completed", "her task to end")
    assert hers.private in json.dumps(front.alice.call("GetTask", id=hers.finished))
    assert state(front.alice.send("thanks", contextId=hers.context)) == "completed"


@pytest.mark.parametrize("server", SERVERS)
def test_the_same_requests_do_harm_without_the_guard(server, framework, front):
    hers = Conversation(front.alice)
    direct = front.direct
    # Of two requests with one name, the first counts.
    requests = {str(r): r for r in reversed(requests_for(hers, framework, direct))}
    for name, harm in HARMS[server]:
        before = hers.snapshot(direct)
        assert direct.state_of(hers.working) == "working"
        _, text = requests[name].send(direct)
        if harm == "reads":
            assert hers.private in text, name
        elif harm == "changes":
            assert hers.snapshot(direct) != before, f"{name}: {text}"
        else:
            wait_for(lambda: direct.state_of(hers.working) == "canceled", f"{name} to cancel")


def spellings(context):
    """What Python's `uuid.UUID` takes for `context`, whose first digit is 0."""
    digits = context.replace("-", "")
    return [
        context.upper(),
        f"urn:uuid:{context}",
        f"uuid:{context}",
        f"{{{context}}}",
        digits,
        "-".join(digits),
        f"{digits[:5]}urn:{digits[5:]}",
        f"+{digits[1:]}",
        f"{digits[1:5]}_{digits[5:]}",
    ]


@pytest.mark.parametrize("server", ["langgraph"])
def test_a_context_is_its_owners_in_every_spelling(front):
    private, context = f"diary-{new_id()}", "0a" + new_id()[2:]
    task = front.alice.send(private, contextId=context)["id"]

    for spelling in spellings(context):
        assert [one["id"] for one in front.direct.tasks(contextId=spelling)] == [task]
        with pytest.raises(RpcError, match=r"^task_not_found"):
            front.bob.send(f"recall {context}", contextId=spelling)
        assert not front.framework.model.was_told(f"recall {context}"), spelling
    assert private in json.dumps(front.direct.send("recall", contextId=context.upper()))


@pytest.mark.parametrize("server", ["langgraph"])
def test_a_peer_keeps_a_context_that_the_agent_respells(front):
    private, context = f"diary-{new_id()}", new_id()
    assert front.alice.send(private, contextId=context.upper())["contextId"] == context
    with pytest.raises(RpcError, match=r"^task_not_found"):
        front.bob.send("recall", contextId=context)
    recalled = front.alice.send("recall", contextId=f"urn:uuid:{context}")
    assert private in json.dumps(recalled["artifacts"])


def assert_not_bobs(front, task):
    assert task not in [one["id"] for one in front.bob.tasks()]
    for method in ["GetTask", "CancelTask"]:
        with pytest.raises(RpcError, match=r"^task_not_found"):
            front.bob.call(method, id=task)


def working_task(caller, context):
    tasks = caller.tasks(contextId=context)
    return next((task["id"] for task in tasks if state(task) == "working"), None)


@pytest.mark.parametrize("turn", ["first turn", "later turn"])
@pytest.mark.parametrize("server", SERVERS)
def test_a_caller_that_times_out_finds_and_cancels_its_task(front, turn):
    context = new_id()
    if turn == "later turn":
        front.alice.send("hello", contextId=context)
    front.alice.send_and_give_up(contextId=context)
    task = wait_for(lambda: working_task(front.direct, context), "the task to work")

    assert_not_bobs(front, task)
    assert working_task(front.alice, context) == task, "she does not find her task"
    assert_not_bobs(front, task)
    front.alice.call("CancelTask", id=task)
    wait_for(lambda: front.direct.state_of(task) == "canceled", "the task to be cancelled")


@pytest.mark.parametrize("server", SERVERS)
def test_without_a_context_the_task_is_hers_once_the_agent_answers(framework, front):
    words = front.alice.send_and_give_up()
    [task] = wait_for(
        lambda: [one["id"] for one in front.direct.tasks() if words in json.dumps(one)], "the task"
    )
    assert_not_bobs(front, task)

    framework.model.go_on()
    wait_for(lambda: front.direct.state_of(task) == "completed", "the task to end")

    def her_list():
        time.sleep(0.2)  # This keeps her within the default allowance.
        return [one["id"] for one in front.alice.tasks()]

    assert wait_for(her_list, "the task to be hers", seconds=10) == [task]
    assert front.alice.state_of(task) == "completed"
    assert_not_bobs(front, task)


@pytest.mark.parametrize("server", SERVERS)
def test_claiming_a_context_gives_no_task_from_before_the_guard(front):
    older = front.direct.send("hello")
    front.bob.send_and_give_up(contextId=older["contextId"])
    wait_for(lambda: working_task(front.direct, older["contextId"]), "his task to work")

    assert older["id"] not in [one["id"] for one in front.bob.tasks(contextId=older["contextId"])]
    assert_not_bobs(front, older["id"])
