"""What is gRPC's own. test_sdks.py and test_peers.py run over it as over the other bindings."""

import itertools
import time
import uuid

import pytest

from harness.agent import Agent
from harness.client import BINDINGS, Route, SdkError, artifact_text, chunks, message, state
from harness.guard import new_token
from harness.pki import Authority
from harness.process import wait_for


def wide(value):
    return pytest.param(value, marks=pytest.mark.wide)


# Both versions, and both of gRPC's libraries.
every_client = pytest.mark.parametrize("sdk", ["py1", wide("py03"), wide("js")])


@pytest.fixture
def deploy(sdk_agent, start_guard):
    """Returns an agent, its guard, and the tokens of two peers."""

    def start(kind="py1-compat", settings="", **env):
        agent, alice, bob = sdk_agent(kind), new_token(), new_token()
        env["A2A_PEER_TOKENS"] = f"alice:{alice},bob:{bob}"
        guard = start_guard(agent.url, toml=agent.grpc_setting + settings, env=env)
        return agent, guard, alice, bob

    return start


def raised_by(call, *args, **kwargs):
    with pytest.raises(SdkError) as raised:
        call(*args, **kwargs)
    return raised.value


def test_task_has_one_owner_over_every_binding_and_version(deploy, sdk_client):
    _, guard, *tokens = deploy()
    ways = list(itertools.product(["py1", "py03"], BINDINGS))
    alice, bob = ({way: sdk_client(way[0], guard.url, way[1], t) for way in ways} for t in tokens)
    tasks = [client.send("hello") for client in alice.values()]

    for task, way in itertools.product(tasks, ways):
        assert alice[way].call("get_task", id=task["id"])["contextId"] == task["contextId"], way
        raised_by(bob[way].call, "get_task", id=task["id"])
        raised_by(bob[way].send, "hello", contextId=task["contextId"])

    guard.assert_refused(task_not_found=2 * len(tasks) * len(ways))
    listed = alice["py1", "GRPC"].call("list_tasks")["tasks"]
    assert {task["id"] for task in listed} == {task["id"] for task in tasks}
    assert "tasks" not in bob["py1", "GRPC"].call("list_tasks")


@pytest.mark.parametrize(
    "route",
    [
        Route("py1", "js", "GRPC"),
        Route("js", "py1", "GRPC"),
        Route("py03", "py03", "GRPC"),
        Route("py1", "py03", "GRPC"),
    ],
    ids=str,
)
def test_errors_are_what_the_sdk_raises_without_the_guard(route, deploy, sdk_client):
    agent, guard, token, _ = deploy(route.agent)

    def errors(client):
        unknown = raised_by(client.call, "get_task", id=str(uuid.uuid4()))
        # This one is the agent's own.
        finished = raised_by(client.call, "cancel_task", id=client.send("hello")["id"])
        return [(error.kind, error.code) for error in (unknown, finished)]

    direct, guarded = (sdk_client(route.client, to.url, "GRPC", token) for to in (agent, guard))

    assert errors(guarded) == errors(direct)
    guard.assert_refused(task_not_found=1)


@every_client
def test_refusal_has_its_status(sdk, deploy, sdk_client):
    _, guard, token, _ = deploy(settings="limits.body_bytes = 100000", A2A_MAX_PINGPONG_TURNS="1")
    alice, stranger = (sdk_client(sdk, guard.url, "GRPC", t) for t in (token, new_token()))
    context = alice.send("hello")["contextId"]
    webhook = {"taskPushNotificationConfig": {"url": "http://unlisted.invalid/hook"}}

    assert raised_by(stranger.send, "hello").code == "UNAUTHENTICATED"
    assert raised_by(next, stranger.stream("hello")).code == "UNAUTHENTICATED"
    assert raised_by(alice.send, "hello", webhook).code == "PERMISSION_DENIED"
    assert raised_by(alice.send, "again", contextId=context).code == "RESOURCE_EXHAUSTED"
    assert raised_by(alice.send, "x" * 1_000_000).code == "RESOURCE_EXHAUSTED"
    guard.assert_refused(token_invalid=2, webhook_not_allowed=1, turn_limit=1, body_too_large=1)


def watch_streams(agent):
    """Returns a function that waits for one stream from now on to end, and gives its record."""
    earlier = len(agent.records("stream ended"))

    def ended():
        new = wait_for(lambda: agent.records("stream ended")[earlier:], "a stream's end", 10)
        [record] = new
        return record

    return ended


@every_client
def test_deadline_reaches_the_agent(sdk, deploy, sdk_client):
    agent, guard, token, _ = deploy()
    patient, hasty = (sdk_client(sdk, guard.url, "GRPC", token, seconds) for seconds in (None, 2))
    task = patient.send("wait", {"returnImmediately": True})
    ended = watch_streams(agent)

    error = raised_by(list, hasty.events("subscribe", id=task["id"]))

    assert error.code == "DEADLINE_EXCEEDED"
    # gRPC rounds a deadline up.
    assert 0 < ended()["seconds_given"] < 2.1
    assert state(patient.call("cancel_task", id=task["id"])) == "canceled"


@every_client
def test_cancel_reaches_the_agent_and_spares_other_streams(sdk, deploy, sdk_client):
    agent, guard, token, _ = deploy()
    staying, leaving = (sdk_client(sdk, guard.url, "GRPC", token) for _ in range(2))
    events = staying.stream("wait")
    task = next(events)["task"]
    next(leaving.events("subscribe", id=task["id"]))
    ended = watch_streams(agent)

    leaving.call("hang_up")

    assert "Subscri" in ended()["target"]
    assert state(staying.call("cancel_task", id=task["id"])) == "canceled"
    assert state(list(events)[-1]) == "canceled"


@pytest.mark.parametrize("seconds", [None], ids=["cancel"])
def test_task_of_an_abandoned_blocking_send_has_an_owner(seconds, deploy, sdk_client):
    agent, guard, token, _ = deploy()
    direct = sdk_client("py1", agent.url, "GRPC")
    patient, hasty = (sdk_client("py1", guard.url, "GRPC", token, s) for s in (None, seconds))
    context = str(uuid.uuid4())
    sending = hasty.events("send_message", message=message("wait", contextId=context))
    [task] = wait_for(lambda: direct.call("list_tasks", contextId=context).get("tasks"), "the task")

    if seconds:
        assert raised_by(list, sending).code == "DEADLINE_EXCEEDED"
    else:
        hasty.call("hang_up")
    # By the agent's clock, the deadline is a little later.
    time.sleep(0.5)
    # This has the agent answer the send.
    direct.call("cancel_task", id=task["id"])

    def owned():
        try:
            return patient.call("get_task", id=task["id"])
        except SdkError:
            return None

    assert state(wait_for(owned, "the owner to be recorded", seconds=5)) == "canceled"


def test_agent_is_reached_over_tls_only_with_its_ca(tmp_path, start_guard, sdk_client):
    authority, other = Authority(tmp_path), Authority(tmp_path, "other")
    pair = authority.server("agent", "127.0.0.1")
    env = {"AGENT_CERTIFICATE": str(pair.certificate), "AGENT_TLS_KEY": str(pair.key)}
    with Agent(tmp_path, "py1", env=env) as agent:
        secure = f'agent.grpc_upstream = "https://{agent.grpc_address}"\nagent.ca_file = '
        trusting, wary = (
            sdk_client("js", start_guard(agent.url, toml=f'{secure}"{ca.certificate}"').url, "GRPC")
            for ca in (authority, other)
        )

        assert artifact_text(trusting.send("hello")["artifacts"]) == "echo: hello"
        assert artifact_text(chunks(trusting.stream("again"))) == "echo: again"
        assert raised_by(wary.send, "hello").code == "UNAVAILABLE"
        assert [request["method"] for request in agent.requests()].count("POST") == 2


@pytest.mark.wide
def test_agent_that_dies_is_unavailable_until_it_is_back(tmp_path, start_guard, sdk_client):
    with Agent(tmp_path, "js") as agent:
        client = sdk_client("py1", start_guard(agent.url, toml=agent.grpc_setting).url, "GRPC")
        events = client.stream("wait")
        next(events)

    assert raised_by(list, events).code == "UNAVAILABLE"
    assert raised_by(client.send, "hello").code == "UNAVAILABLE"
    env = {"AGENT_GRPC_PORT": agent.grpc_address.rpartition(":")[2]}
    with Agent(tmp_path, "js", port=agent.port, env=env):
        assert state(client.send("hello")) == "completed"


@pytest.mark.parametrize("sdk", ["py1", wide("js")])
def test_every_kind_of_content_comes_back_as_it_does_without_the_guard(sdk, deploy, sdk_client):
    agent, guard, token, _ = deploy()
    data = {
        "numbers": [0, -1, 0.1, 1e300, 5e-324, 2**53],
        "empty": [None, "", [], {}, False],
        "": '\0\u2028\U0001f600"\\\n\ndata: x',
        "#0": {"field": [1, 2, 3], "raw": "x"},
        "Case": 1,
        "case": 2,
        "task_id": "a",
        "taskId": "b",
    }
    parts = [
        {"text": "long " * 40_000},
        {"data": data, "metadata": data},
        {"data": [data]},
        {"raw": "AP8=", "filename": "two bytes", "mediaType": "application/octet-stream"},
        {"url": "https://files.invalid/a"},
    ]
    fields = {"messageId": "same", "parts": parts, "metadata": data, "extensions": ["urn:x"]}

    def as_stored(server):
        client = sdk_client(sdk, server.url, "GRPC", token)
        task = client.call("get_task", id=client.send("", **fields)["id"])
        return task["artifacts"], {name: task["history"][0][name] for name in fields}

    assert as_stored(guard) == as_stored(agent)
